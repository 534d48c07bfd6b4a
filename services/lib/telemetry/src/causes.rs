//! Formats an error with its chain of causes, for logs and messages.

use std::{error::Error, fmt};

/// Displays an error followed by its causes, on one line.
pub struct Causes<'a>(pub &'a (dyn Error + 'static));

impl fmt::Display for Causes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for error in std::iter::successors(Some(self.0), |&error| error.source()) {
            let text = match error.downcast_ref::<tonic::Status>() {
                Some(status) if status.message().is_empty() => status.code().to_string(),
                Some(status) => status.message().to_owned(),
                None => error.to_string(),
            };
            // Many errors already include their cause in their own message.
            if !shown.contains(&text) {
                shown += if shown.is_empty() { "" } else { ": " };
                shown += &text;
            }
        }
        f.write_str(&shown)
    }
}
