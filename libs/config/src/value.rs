//! Values that are checked as they are read, so that an error can name its line.

use std::time::Duration;

use serde::Deserialize;
use url::Url;

/// An amount of money, held in millionths of a dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars {
    pub micros: u64,
}

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        let micros = (dollars * 1e6).round();
        if !(0.0..=1e9).contains(&dollars) {
            Err("an amount in dollars must be from 0 to 1000000000")
        } else if dollars > 0.0 && micros == 0.0 {
            Err("the smallest amount above 0 is 0.000001")
        } else {
            Ok(Self { micros: micros as u64 })
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl Seconds {
    pub const fn whole(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn ms(self) -> u64 {
        self.0.as_millis() as u64
    }
}

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let in_range = (0.001..=1e9).contains(&seconds);
        in_range.then(|| Self(Duration::from_secs_f64(seconds))).ok_or("seconds must be from 0.001 to 1000000000")
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HttpUrl(pub Url);

impl TryFrom<String> for HttpUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("expected a URL that starts with http:// or https://")
    }
}
