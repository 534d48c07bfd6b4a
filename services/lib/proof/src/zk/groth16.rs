//! Groth16's verifier over BN254, with keys and proofs in snarkjs's JSON.

use ark_bn254::{Bn254, Fq, Fq2, Fr, G1Affine, G1Projective, G2Affine};
use ark_ec::{
    CurveGroup,
    pairing::{Pairing, PairingOutput},
    short_weierstrass::{Affine, SWCurveConfig},
};
use ark_ff::{One, PrimeField};
use selvage_event::json;
use serde::{Deserialize, de::DeserializeOwned};

use super::error::{FormatError, KeyError};

/// The most digits of an element of either field.
const DIGITS_MAX: usize = 77;

/// A verification key, with what is the same for every proof worked out.
#[derive(Debug)]
pub(super) struct Key {
    alpha_beta: PairingOutput<Bn254>,
    gamma: <Bn254 as Pairing>::G2Prepared,
    delta: <Bn254 as Pairing>::G2Prepared,
    constant: G1Affine,
    /// One for each public input.
    bases: Vec<G1Affine>,
}

#[derive(Deserialize)]
#[serde(expecting = "the object in proof.json")]
pub(super) struct Proof {
    pi_a: G1,
    pi_b: G2,
    pi_c: G1,
}

/// `vk_alphabeta_12` is not read: it follows from the points, and would have to be trusted.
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

/// What both files say of themselves. Some provers leave it out.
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

impl Key {
    pub(super) fn parse(file: &[u8]) -> Result<Self, KeyError> {
        let KeyFile { vk_alpha_1, vk_beta_2, vk_gamma_2, vk_delta_2, ic } = read(file)?;
        if vk_gamma_2.0 == vk_delta_2.0 {
            return Err(KeyError::Forgeable);
        }
        let mut points = ic.into_iter().map(|G1(point)| point);
        Ok(Self {
            alpha_beta: Bn254::pairing(vk_alpha_1.0, vk_beta_2.0),
            gamma: vk_gamma_2.0.into(),
            delta: vk_delta_2.0.into(),
            constant: points.next().ok_or(KeyError::NoConstant)?,
            bases: points.collect(),
        })
    }

    pub(super) fn inputs(&self) -> usize {
        self.bases.len()
    }

    /// Whether e(A, B) = e(α, β) · e(X, γ) · e(C, δ), where X commits to the `inputs`.
    pub(super) fn verify(&self, Proof { pi_a, pi_b, pi_c }: &Proof, inputs: &[Fr]) -> bool {
        assert_eq!(inputs.len(), self.inputs());
        let terms = self.bases.iter().zip(inputs).map(|(base, input)| *base * input);
        let x = (terms.sum::<G1Projective>() + self.constant).into_affine();
        let right = [pi_b.0.into(), self.gamma.clone(), self.delta.clone()];
        Bn254::multi_pairing([pi_a.0, -x, -pi_c.0], right) == self.alpha_beta
    }
}

impl Proof {
    pub(super) fn parse(file: &[u8]) -> Result<Self, FormatError> {
        read(file)
    }
}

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

/// Reads a decimal number that is below the field's order. Reducing a larger one would let two
/// numbers pass as one.
pub(super) fn element<F: PrimeField>(text: &str) -> Option<F> {
    let is_decimal = text.len() <= DIGITS_MAX && text.bytes().all(|byte| byte.is_ascii_digit());
    F::from_bigint(is_decimal.then(|| text.parse().ok())??)
}

impl TryFrom<[String; 3]> for G1 {
    type Error = &'static str;

    fn try_from(coordinates: [String; 3]) -> Result<Self, Self::Error> {
        point(coordinates.map(|text| element::<Fq>(&text))).map(Self)
    }
}

impl TryFrom<[[String; 2]; 3]> for G2 {
    type Error = &'static str;

    fn try_from(coordinates: [[String; 2]; 3]) -> Result<Self, Self::Error> {
        point(coordinates.map(|[real, i]| Some(Fq2::new(element(&real)?, element(&i)?)))).map(Self)
    }
}

/// No honest key or proof has the point at infinity, and in a key it would unbind an input.
fn point<C: SWCurveConfig>(xyz: [Option<C::BaseField>; 3]) -> Result<Affine<C>, &'static str> {
    let [Some(x), Some(y), Some(z)] = xyz else {
        return Err("a coordinate is not a decimal number below the field's order");
    };
    match Affine::<C>::new_unchecked(x, y) {
        point if !z.is_one() || point == Affine::identity() => {
            Err("the point is at infinity, or its third coordinate is not 1")
        }
        point if !point.is_on_curve() => Err("the point is not on the curve"),
        point if !point.is_in_correct_subgroup_assuming_on_curve() => {
            Err("the point is not in the subgroup")
        }
        point => Ok(point),
    }
}
