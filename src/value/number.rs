//! Decimal numbers as text, so that no digit passes through a double.

/// A finite decimal number in a normal form: equal numbers are equal values.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Decimal {
    negative: bool,
    /// Without leading or trailing zeros; empty for zero.
    digits: String,
    /// The power of ten of the last digit.
    exponent: i64,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|b| b.is_ascii_digit()) {
            return None;
        }
        let digits = all.trim_matches('0');
        if digits.is_empty() {
            return Some(Self { negative: false, digits: String::new(), exponent: 0 });
        }
        let trailing_zeros = all.len() - all.trim_end_matches('0').len();
        Some(Self {
            negative: text.starts_with('-'),
            digits: digits.to_owned(),
            exponent: i64::from(exponent) + i64::try_from(trailing_zeros).ok()?
                - i64::try_from(fraction.len()).ok()?,
        })
    }

    /// The number as an integer, if it is one and fits: `5.0` and `1e3` do.
    pub fn to_i64(&self) -> Option<i64> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let scale = 10_i128.checked_pow(self.exponent.try_into().ok()?)?;
        let magnitude = self.digits.parse::<i128>().ok()?.checked_mul(scale)?;
        if self.negative { -magnitude } else { magnitude }.try_into().ok()
    }
}

/// Whether a client that reads this number into a double, and prints it again, keeps its value.
pub(super) fn survives_double(number: &str) -> bool {
    // Short, and with no letter for an exponent.
    if number.len() <= f64::DIGITS as usize && number.bytes().all(|byte| byte <= b'9') {
        return true;
    }
    let through_double = number.parse::<f64>().ok().and_then(|d| Decimal::parse(&format!("{d:e}")));
    through_double.is_some() && through_double == Decimal::parse(number)
}

/// Writes a number as a JSON number if every client can keep it, and else as a string.
pub(super) fn write(out: &mut Vec<u8>, number: &str) {
    if survives_double(number) {
        out.extend_from_slice(number.as_bytes());
    } else {
        out.push(b'"');
        out.extend_from_slice(number.as_bytes());
        out.push(b'"');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_a_double_keeps_survive() {
        for kept in [
            "0",
            "-12.30",
            "9007199254740992",
            "0.30000000000000004",
            "1e21",
            "1.500000000000000000",
        ] {
            assert!(survives_double(kept), "{kept}");
        }
        for lost in [
            "9007199254740993",
            "12345678901234567890.10",
            "1e400",
            "1e-400",
            "0.10000000000000000001",
        ] {
            assert!(!survives_double(lost), "{lost}");
        }
    }

    #[test]
    fn whole_numbers_are_recognised_in_any_spelling() {
        let whole = |text| Decimal::parse(text).and_then(|number| number.to_i64());
        assert_eq!(whole("5.0"), Some(5));
        assert_eq!(whole("-1.2e3"), Some(-1200));
        assert_eq!(whole("-9223372036854775808"), Some(i64::MIN));
        for not_whole in ["2.5", "9223372036854775808", "1e999999999", "", ".", "1_0", "--1"] {
            assert_eq!(whole(not_whole), None, "{not_whole}");
        }
    }
}
