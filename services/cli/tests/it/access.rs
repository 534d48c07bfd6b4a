//! Every route in the OpenAPI document and every call in the `.proto` files, tried by those who may
//! not use it. One that is added there is tried here, with no further step.

mod grpc;
mod rest;

/// Fails if `output` has one of `secrets`: as text, in hex, or as Rust shows bytes.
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
