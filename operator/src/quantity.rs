//! Parses Kubernetes storage quantities, so that sizes in different units can be compared.

use serde_json::Value;

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Size(pub(crate) u128);

impl Size {
    /// Parses a quantity in any form that the CRDs allow, or in the canonical form to which the API
    /// server converts it.
    pub(crate) fn of(quantity: &Value) -> Option<Self> {
        let text = quantity.as_str()?;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse::<u64>().ok()?.into();
        let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        let (prefix, base) =
            unit.strip_suffix('i').map_or((unit, 1000u128), |prefix| (prefix, 1024));
        if unit == "m" {
            return Some(Self(digits.div_ceil(divisor.checked_mul(1000)?)));
        }
        let power = ["", "k", "M", "G", "T", "P", "E"]
            .iter()
            .position(|p| p.eq_ignore_ascii_case(prefix))?;
        Some(Self((digits * base.pow(power as u32)).div_ceil(divisor)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_compare_by_their_bytes() {
        let size = |text: &str| Size::of(&json!(text));
        for (text, canonical) in [
            ("1.5Gi", "1536Mi"),
            ("1.5G", "1500M"),
            ("1.1Gi", "1181116006400m"),
            ("1Mi", "1048576"),
        ] {
            assert_eq!(size(text).unwrap(), size(canonical).unwrap(), "{text}");
        }
        assert!(size("10G") < size("10Gi") && size("999Mi") < size("1Gi"));
        for text in ["", "Gi", "1GB", "-1Gi", "99999999999999999999999Ei"] {
            assert_eq!(size(text), None, "{text}");
        }
    }
}
