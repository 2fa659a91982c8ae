//! Defines the time of day in which the probes may run.

use std::fmt;

use jiff::civil::Time;
use serde::Deserialize;

/// A window is in local time, and may cross midnight.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Window {
    start: Time,
    end: Time,
}

impl Window {
    pub fn contains(&self, time: Time) -> bool {
        if self.start < self.end {
            (self.start..self.end).contains(&time)
        } else {
            !(self.end..self.start).contains(&time)
        }
    }
}

impl TryFrom<String> for Window {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = |text: &str| match text.trim() {
            "24:00" => Some(Time::midnight()),
            text => Time::strptime("%H:%M", text).ok(),
        };
        let ends = text
            .split_once('-')
            .and_then(|(start, end)| time(start).zip(time(end)));
        match ends {
            Some((start, end)) if start != end => Ok(Self { start, end }),
            Some(_) => Err("the window ends as it starts; leave the key out to probe at any time"),
            None => Err("write two 24-hour local times, such as \"02:00-05:00\""),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}-{}",
            self.start.strftime("%H:%M"),
            self.end.strftime("%H:%M")
        )
    }
}
