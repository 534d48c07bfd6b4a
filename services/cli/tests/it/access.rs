//! Tries every route in the OpenAPI document and every call in the `.proto` files with callers who
//! may not use it. New routes and calls are picked up automatically.

mod grpc;
mod issuer;
mod key_file;
mod ledger;
mod limits;
mod rest;
mod tokens;

/// Fails if `output` contains one of `secrets`, as text, in hex, or in Rust's debug format for
/// bytes.
fn assert_hidden(secrets: &[Vec<u8>], output: &str) {
    for secret in secrets {
        let start = &secret[..16];
        let hex: String = start.iter().map(|byte| format!("{byte:02x}")).collect();
        let listed = format!("{start:?}").replace(['[', ']'], "");
        for form in [start.escape_ascii().to_string(), hex, listed] {
            let line = output.lines().find(|line| line.contains(&form));
            assert_eq!(line, None, "it shows the secret {form}");
        }
    }
}
