//! Prints the time per P-256 signature in batches of several sizes. The library signs a batch of one.

use std::{hint::black_box, time::Instant};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair},
};
use selvage_signature::{SigningKey, signing_kernel};

const SIZES: [usize; 5] = [1, 16, 50, 100, 1000];

fn main() {
    let der = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new());
    let key = der.ok().and_then(|der| SigningKey::from_der(der.as_ref())).expect("it is a key");
    let digests = Vec::from_iter((0..2000).map(|_| rand::random::<[u8; 32]>()));
    println!("Batches are signed with {}.", signing_kernel().expect("the self-test passes"));
    // The sizes take turns, so that a busy moment affects them alike.
    let mut times = SIZES.map(|_| Vec::new());
    for _ in 0..11 {
        for (size, times) in SIZES.into_iter().zip(&mut times) {
            let start = Instant::now();
            digests.chunks(size).for_each(|batch| drop(black_box(key.sign_many(batch))));
            times.push(start.elapsed() / digests.len() as u32);
        }
    }
    for (size, mut times) in SIZES.into_iter().zip(times) {
        times.sort();
        println!("{size:5} at once: {:.1?} each", times[times.len() / 2]);
    }
}
