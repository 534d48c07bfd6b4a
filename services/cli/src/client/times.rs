//! The flags that say how to read the dates and times in a command's other flags.

use clap::{Args, ValueEnum};
use selvage_import::read::{self, DateOrder, TimeZone};

use crate::{arguments::reject, client::read_options::time_zone};

#[derive(Args)]
pub(super) struct TimeArgs {
    /// The time zone for dates, and for times without a UTC offset, such as Europe/Berlin or +05:30
    /// [default: UTC for a date alone]
    #[arg(long, value_name = "ZONE", value_parser = time_zone, allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// The order of day, month and year in a date such as 03/04/2026
    #[arg(long, value_name = "ORDER")]
    date_order: Option<Order>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Dmy,
    Mdy,
    Ymd,
}

impl TimeArgs {
    /// Converts the value of `flag` to a time that the server accepts. If it is not a time, or could
    /// be several, the process exits with an error.
    pub(super) fn resolve(&self, flag: &str, text: Option<String>) -> Option<String> {
        let order = self.date_order.map(|order| match order {
            Order::Dmy => DateOrder::DayFirst,
            Order::Mdy => DateOrder::MonthFirst,
            Order::Ymd => DateOrder::YearFirst,
        });
        let time = read::search_time(flag, &text?, order, self.time_zone.as_ref());
        Some(time.unwrap_or_else(|cause| reject(cause)))
    }
}
