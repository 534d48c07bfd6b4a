//! Parses Groth16 keys and proofs over BN254 from snarkjs's JSON, for `ark-groth16` to verify.
//!
//! That crate trusts the points and the number of inputs that it is given, so they are checked here.

use ark_bn254::{Bn254, Fq, Fq2, Fr, G1Affine, G2Affine};
use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ff::{One, PrimeField};
use ark_groth16::{Groth16, PreparedVerifyingKey, VerifyingKey, prepare_verifying_key};
use selvage_event::json;
use serde::{Deserialize, de::DeserializeOwned};

use super::error::{FormatError, KeyError};

/// The greatest number of decimal digits in an element of BN254's base field or scalar field.
const DIGITS_MAX: usize = 77;

/// A verification key, with the values that are the same for every proof precomputed.
#[derive(Debug)]
pub(super) struct Key(PreparedVerifyingKey<Bn254>);

/// The content of `proof.json`.
#[derive(Deserialize)]
#[serde(expecting = "the object in proof.json")]
pub(super) struct Proof {
    pi_a: G1,
    pi_b: G2,
    pi_c: G1,
}

/// The content of `verification_key.json`. Its `vk_alphabeta_12` is ignored, because that value
/// follows from the points and would otherwise have to be trusted.
#[derive(Deserialize)]
#[serde(expecting = "the object in verification_key.json")]
struct KeyFile {
    vk_alpha_1: G1,
    vk_beta_2: G2,
    vk_gamma_2: G2,
    vk_delta_2: G2,
    #[serde(rename = "IC")]
    ic: Vec<G1>,
}

/// The fields in which both files name their protocol and curve. Some provers omit them.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Label {
    protocol: Option<String>,
    curve: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "[String; 3]")]
struct G1(G1Affine);

#[derive(Deserialize)]
#[serde(try_from = "[[String; 2]; 3]")]
struct G2(G2Affine);

/// The reason why coordinates are not a valid point of a key or a proof.
#[derive(Debug, thiserror::Error)]
enum PointError {
    #[error("a coordinate is not a decimal number below the field's order")]
    Coordinate,
    #[error("the point is at infinity, or its third coordinate is not 1")]
    Infinity,
    #[error("the point is not on the curve")]
    Curve,
    #[error("the point is not in the subgroup")]
    Subgroup,
}

impl Key {
    pub(super) fn parse(file: &[u8]) -> Result<Self, KeyError> {
        let KeyFile { vk_alpha_1, vk_beta_2, vk_gamma_2, vk_delta_2, ic } = read(file)?;
        if vk_gamma_2.0 == vk_delta_2.0 {
            return Err(KeyError::Forgeable);
        }
        if ic.is_empty() {
            return Err(KeyError::NoConstant);
        }
        Ok(Self(prepare_verifying_key(&VerifyingKey {
            alpha_g1: vk_alpha_1.0,
            beta_g2: vk_beta_2.0,
            gamma_g2: vk_gamma_2.0,
            delta_g2: vk_delta_2.0,
            gamma_abc_g1: ic.into_iter().map(|G1(point)| point).collect(),
        })))
    }

    /// Returns the number of public inputs.
    pub(super) fn inputs(&self) -> usize {
        self.0.vk.gamma_abc_g1.len() - 1
    }

    /// Returns whether the proof is valid for these public `inputs`.
    pub(super) fn verify(&self, Proof { pi_a, pi_b, pi_c }: &Proof, inputs: &[Fr]) -> bool {
        assert_eq!(inputs.len(), self.inputs());
        let proof = ark_groth16::Proof { a: pi_a.0, b: pi_b.0, c: pi_c.0 };
        matches!(Groth16::<Bn254>::verify_proof(&self.0, &proof, inputs), Ok(true))
    }
}

impl Proof {
    pub(super) fn parse(file: &[u8]) -> Result<Self, FormatError> {
        read(file)
    }
}

/// Parses a key or a proof, after checking the protocol and curve that it names.
fn read<T: DeserializeOwned>(file: &[u8]) -> Result<T, FormatError> {
    let text = json::decode(file).map_err(FormatError::Text)?;
    let Label { protocol, curve } = serde_json::from_str(&text)?;
    let (protocol, curve) = (protocol.as_deref().unwrap_or("groth16"), curve.as_deref());
    match (protocol, curve.unwrap_or("bn128")) {
        ("groth16", "bn128" | "bn254") => {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
                .map_err(FormatError::Field)
        }
        (_, curve) => Err(FormatError::Scheme(protocol.into(), curve.into())),
    }
}

/// Parses a decimal number that is below the field's order. A larger number is refused, because
/// reducing it would let two different numbers count as the same element.
pub(super) fn element<F: PrimeField>(text: &str) -> Option<F> {
    let is_decimal = text.len() <= DIGITS_MAX && text.bytes().all(|byte| byte.is_ascii_digit());
    F::from_bigint(is_decimal.then(|| text.parse().ok())??)
}

impl TryFrom<[String; 3]> for G1 {
    type Error = PointError;

    fn try_from(coordinates: [String; 3]) -> Result<Self, Self::Error> {
        point(coordinates.map(|text| element::<Fq>(&text))).map(Self)
    }
}

impl TryFrom<[[String; 2]; 3]> for G2 {
    type Error = PointError;

    fn try_from(coordinates: [[String; 2]; 3]) -> Result<Self, Self::Error> {
        point(coordinates.map(|[real, i]| Some(Fq2::new(element(&real)?, element(&i)?)))).map(Self)
    }
}

/// Builds a point, and checks that it is on the curve and in the subgroup. The point at infinity is
/// refused too: no honest key or proof has it, and in a key it would leave an input unconstrained.
fn point<C: SWCurveConfig>(xyz: [Option<C::BaseField>; 3]) -> Result<Affine<C>, PointError> {
    let [Some(x), Some(y), Some(z)] = xyz else { return Err(PointError::Coordinate) };
    match Affine::<C>::new_unchecked(x, y) {
        point if !z.is_one() || point == Affine::identity() => Err(PointError::Infinity),
        point if !point.is_on_curve() => Err(PointError::Curve),
        point if !point.is_in_correct_subgroup_assuming_on_curve() => Err(PointError::Subgroup),
        point => Ok(point),
    }
}
