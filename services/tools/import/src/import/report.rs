//! Reports the rows that are not imported: the first few with each problem, and a count of the
//! rest.

use std::cell::RefCell;

use crate::notice::{Notice, Notify};

/// The most rows that are listed for the same problem.
const EXAMPLES_MAX: u64 = 5;
/// The most problems that are counted separately.
const FAULTS_MAX: usize = 30;

/// Reports rows that are not imported. It prints the counts when it is dropped, so that they appear
/// even after an error.
pub(super) struct Report<'a> {
    notify: Notify<'a>,
    names_every_row: bool,
    faults: RefCell<Vec<Fault>>,
}

struct Fault {
    /// The message without its values. This is `None` for the entry that counts all problems beyond
    /// [`FAULTS_MAX`].
    pattern: Option<String>,
    first_line: u64,
    rows: u64,
}

impl<'a> Report<'a> {
    pub(super) fn new(notify: Notify<'a>, names_every_row: bool) -> Self {
        Self { notify, names_every_row, faults: RefCell::default() }
    }

    pub(super) fn bad(&self, line: u64, cause: String) {
        if self.is_example(line, &cause) {
            (self.notify)(Notice::BadRow { line, cause });
        }
    }

    pub(super) fn left_out(&self, line: u64, what: &str) {
        if self.is_example(line, what) {
            (self.notify)(Notice::Note(format!("line {line} is left out: {what}")));
        }
    }

    fn is_example(&self, line: u64, message: &str) -> bool {
        if self.names_every_row {
            return true;
        }
        let (mut faults, mut pattern) = (self.faults.borrow_mut(), Some(pattern(message)));
        if faults.len() >= FAULTS_MAX && faults.iter().all(|it| it.pattern != pattern) {
            pattern = None;
        }
        match faults.iter_mut().find(|it| it.pattern == pattern) {
            Some(fault) => {
                fault.rows += 1;
                fault.rows <= EXAMPLES_MAX
            }
            None => {
                faults.push(Fault { pattern, first_line: line, rows: 1 });
                true
            }
        }
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        for Fault { pattern, first_line, rows } in self.faults.take() {
            let which = match pattern {
                Some(_) => format!("are like line {first_line}"),
                None => "have other problems".into(),
            };
            if rows > EXAMPLES_MAX {
                (self.notify)(Notice::Note(format!(
                    "{rows} rows {which}, and {} of them are not named; --list-rows names all",
                    rows - EXAMPLES_MAX
                )));
            }
        }
    }
}

/// Removes the numbers and quoted values from a message, so that messages about the same problem
/// compare equal.
fn pattern(message: &str) -> String {
    let (mut pattern, mut letters, mut is_quoted) = (String::new(), message.chars(), false);
    while let Some(letter) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => drop(letters.next()),
            _ if is_quoted || letter.is_ascii_digit() || letter == '…' => {}
            _ => pattern.push(letter),
        }
    }
    pattern
}
