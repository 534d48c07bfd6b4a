//! Tells Valgrind's memcheck which bytes are secret.
//!
//! Memcheck reports every branch and every address that depends on undefined bytes, so marking
//! secrets as undefined makes it report code that is not constant-time. Outside Valgrind a mark is
//! five instructions that change nothing. The marks are in every build, so that the program that is
//! checked is the one that is shipped.

/// The first of memcheck's client requests, which are listed in `valgrind/memcheck.h`.
const REQUESTS: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_UNDEFINED: usize = REQUESTS + 1;
const MAKE_DEFINED: usize = REQUESTS + 2;

/// Marks `bytes` as secret, and so everything that is later computed from them.
pub(crate) fn mark_secret(bytes: &mut [u8]) {
    request(MAKE_UNDEFINED, bytes);
}

/// Marks `bytes` as public, although they were computed from secrets.
pub fn mark_public(bytes: &mut [u8]) {
    request(MAKE_DEFINED, bytes);
}

#[cfg(not(target_arch = "x86_64"))]
fn request(_: usize, _: &mut [u8]) {}

#[cfg(target_arch = "x86_64")]
fn request(code: usize, bytes: &mut [u8]) {
    // Exposing the address makes the compiler keep the bytes in memory, and read them again.
    let arguments = [code, bytes.as_mut_ptr().expose_provenance(), bytes.len(), 0, 0, 0];
    // Valgrind recognises this sequence, and finds the request at the address in rax.
    #[allow(unsafe_code, reason = "it rotates rdi by 128 bits and swaps rbx with itself")]
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") 0_usize => _,
            options(nostack),
        );
    }
}
