//! Tokenizes dates and times, and recognises their words in the languages in which spreadsheets are
//! most used.

/// The names of each month in English, German, French, Spanish, Italian, Portuguese, Dutch and the
/// Nordic languages. A name may be abbreviated to three or more letters.
const MONTHS: [&str; 12] = [
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février fevrier febrero febbraio fevereiro februari",
    "march märz maerz mrz mars marzo março maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août aout agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dicembre dezembro desember",
];
/// Words that are ignored: weekdays, ordinal suffixes, and the words that surround a time.
const FILLERS: &str = "monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri \
    sat sun montag dienstag mittwoch donnerstag freitag samstag sonntag mo di mi do fr sa so lundi \
    mardi mercredi jeudi vendredi samedi dimanche lunes martes miércoles jueves viernes sábado \
    domingo st nd rd th er of de t at um à h kl klo uhr г";

/// A token of a date or a time. Spaces only separate tokens.
#[derive(PartialEq)]
pub(super) enum Token<'a> {
    Digits(&'a str),
    /// A word, in lower case.
    Word(String),
    Mark(char),
}

pub(super) fn tokens(text: &str) -> Vec<Token<'_>> {
    let is_letter = |it: char| it.is_alphabetic() && !"年月日년월일時时分秒".contains(it);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let after = match first {
            _ if first.is_ascii_digit() => rest.trim_start_matches(|it: char| it.is_ascii_digit()),
            _ if is_letter(first) => rest.trim_start_matches(is_letter),
            _ => &rest[first.len_utf8()..],
        };
        let piece = &rest[..rest.len() - after.len()];
        tokens.push(match first {
            _ if first.is_ascii_digit() => Token::Digits(piece),
            _ if is_letter(first) => Token::Word(piece.to_lowercase()),
            _ => Token::Mark(first),
        });
        // Merge `p.m.` and `p. m.` into one word.
        if let [.., Token::Word(half), Token::Mark('.'), Token::Word(last)] = &mut tokens[..]
            && ["a", "p"].contains(&&**half)
            && last == "m"
        {
            half.push('m');
            tokens.truncate(tokens.len() - 2);
        }
        rest = after.trim_start();
    }
    tokens
}

/// Returns the number of the month whose name starts with `word`, if there is exactly one.
pub(super) fn month(word: &str) -> Option<i8> {
    let is_meant = |names: &str| names.split(' ').any(|name| name.starts_with(word));
    let mut months = (1..).zip(MONTHS).filter(|(_, names)| is_meant(names));
    let (month, _) = months.next().filter(|_| word.chars().count() >= 3)?;
    months.next().is_none().then_some(month)
}

pub(super) fn is_filler(word: &str) -> bool {
    FILLERS.split(' ').any(|filler| filler == word)
}

/// Returns `true` for a word that means PM, `false` for one that means AM, and `None` for any
/// other.
pub(super) fn is_afternoon(word: &str) -> Option<bool> {
    match word {
        "am" | "上午" | "午前" | "오전" => Some(false),
        "pm" | "下午" | "午後" | "오후" => Some(true),
        _ => None,
    }
}
