//! Formats users' text, counts and times for a page. The templates do the HTML escaping.

use jiff::Timestamp;

/// The most characters shown of an id, a type or a name in a list.
pub(crate) const NAME_CHARS: usize = 80;
/// The most characters shown of a text on its own page. Every id fits.
pub(crate) const FULL_CHARS: usize = 1000;

/// Returns at most `chars_max` characters of `text`, followed by an ellipsis if there are more.
///
/// Control characters, and characters that reorder the text around them, are replaced by their code
/// points. Otherwise one id could be made to look like another.
pub(crate) fn visible(text: &str, chars_max: usize) -> String {
    let (mut chars, mut shown) = (text.chars(), String::new());
    for character in chars.by_ref().take(chars_max) {
        let is_hidden = match character {
            '\n' | '\t' => false,
            '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => true,
            '\u{061c}' | '\u{200e}' | '\u{200f}' => true,
            other => other.is_control(),
        };
        match is_hidden {
            true => shown += &format!("[U+{:04X}]", u32::from(character)),
            false => shown.push(character),
        }
    }
    shown.extend(chars.next().map(|_| '…'));
    shown
}

/// Writes a count with all its digits, in groups of three.
pub(crate) fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Writes a count and a noun, which gets an `s` unless the count is 1.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Writes how long ago something happened, in the largest unit of which at least two have passed.
pub(crate) fn age(seconds: f64) -> String {
    let (seconds, units) = (seconds as u64, [(86_400, "day"), (3600, "hour"), (60, "minute")]);
    let (length, unit) = units.into_iter().find(|it| seconds >= 2 * it.0).unwrap_or((1, "second"));
    format!("{} ago", counted(seconds / length, unit))
}

/// A time, which is always shown in UTC.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub Timestamp);

impl Time {
    /// Converts Unix seconds, to the nearest microsecond.
    pub(crate) fn from_seconds(seconds: f64) -> Option<Self> {
        Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok().map(Self)
    }

    /// Returns the time in RFC 3339.
    pub(crate) fn iso(&self) -> String {
        self.0.to_string()
    }

    /// Returns the time in whole seconds, with its zone.
    pub(crate) fn short(&self) -> String {
        self.0.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
    }

    /// Returns the time with any fraction of a second, and with its zone.
    pub(crate) fn exact(&self) -> String {
        self.0.strftime("%Y-%m-%d %H:%M:%S%.f UTC").to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_shortened_and_cannot_reorder_its_neighbours() {
        assert_eq!(visible("שלום", 4), "שלום");
        assert_eq!(visible("שלום!", 4), "שלום…");
        assert_eq!(visible("a\u{202e}b\0", 9), "a[U+202E]b[U+0000]");
    }

    #[test]
    fn counts_and_times_keep_their_digits() {
        assert_eq!(count(u64::MAX), "18,446,744,073,709,551,615");
        assert_eq!([counted(1, "block"), counted(1005, "block")], ["1 block", "1,005 blocks"]);
        assert_eq!(
            [1.9, 119.0, 7200.0].map(age),
            ["1 second ago", "119 seconds ago", "2 hours ago"]
        );
        let time = Time::from_seconds(1_772_323_200.000_001).unwrap();
        assert_eq!(time.exact(), "2026-03-01 00:00:00.000001 UTC");
    }
}
