//! Finding a member that is given twice, of which a parser would silently keep the last.

use std::{collections::HashSet, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::text::clip;

#[derive(Debug, thiserror::Error)]
#[error("it is given twice; the second is at line {line}, column {column}")]
pub struct Repeat {
    /// Such as `rules.0.when`.
    pub path: String,
    line: usize,
    column: usize,
}

/// Text that is not JSON passes, for its parser to refuse.
pub fn refuse_repeats(bytes: &[u8]) -> Result<(), Repeat> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut path = Vec::new();
    match Walk(&mut path).deserialize(&mut serde_json::Deserializer::from_slice(bytes)) {
        Err(error) if error.is_data() => {
            Err(Repeat { path: clip(&path.join("."), 256), line: error.line(), column: error.column() })
        }
        _ => Ok(()),
    }
}

/// The path to the value that is being read. An error leaves it where that was.
struct Walk<'a>(&'a mut Vec<String>);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?)),+) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for position in 0_usize.. {
            self.0.push(position.to_string());
            let item = items.next_element_seed(Walk(self.0))?;
            self.0.pop();
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut names = HashSet::new();
        while let Some(name) = members.next_key::<String>()? {
            self.0.push(name.clone());
            if !names.insert(name) {
                return Err(de::Error::custom("repeated"));
            }
            members.next_value_seed(Walk(self.0))?;
            self.0.pop();
        }
        Ok(())
    }
}
