//! A reply's text, without the reasoning that some models put before it between `<think>` tags.

use crate::reply::Meter;

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

#[derive(Default)]
pub(crate) struct Content {
    place: Place,
    /// What may yet turn out to be a tag.
    held: String,
    text: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Thinking,
    AfterThinking,
    Answer,
}

impl Content {
    pub fn take(&mut self, fragment: &str, meter: &mut Meter) {
        self.held.push_str(fragment);
        if self.place == Place::Start {
            match self.held.trim_start().strip_prefix(OPENING) {
                Some(rest) => (self.held, self.place) = (rest.to_owned(), Place::Thinking),
                None if self.held.len() < 64 && OPENING.starts_with(self.held.trim_start()) => return,
                None => self.place = Place::Answer,
            }
        }
        if self.place == Place::Thinking {
            let closing = self.held.find(CLOSING);
            let thought =
                closing.unwrap_or(self.held.floor_char_boundary(self.held.len().saturating_sub(CLOSING.len())));
            meter.reasoning(self.held.drain(..thought).as_str());
            if closing.is_none() {
                return;
            }
            (self.held, self.place) = (self.held.split_off(CLOSING.len()), Place::AfterThinking);
        }
        if self.place == Place::AfterThinking {
            self.held = self.held.trim_start().to_owned();
            if self.held.is_empty() {
                return;
            }
            self.place = Place::Answer;
        }
        self.flush(meter);
    }

    /// At the reply's end, what looked like the start of a tag was text after all.
    pub fn flush(&mut self, meter: &mut Meter) {
        if self.place != Place::Thinking {
            meter.text(&self.held);
            self.text.extend(self.held.drain(..));
        }
    }

    pub fn into_text(self) -> String {
        if self.place == Place::Thinking { self.text } else { self.text + &self.held }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_does_not_matter_where_the_text_is_split() {
        for (written, answer) in [
            ("\n<think>Ä small </one> will do.</think>\n\nUlm <think>", "Ulm <think>"),
            ("<think>It never ends", ""),
            (" <thin", " <thin"),
            ("<b>Ulm</b></think>", "<b>Ulm</b></think>"),
        ] {
            let letters = Vec::from_iter(written.chars());
            for size in 1..=letters.len() {
                let (mut content, mut meter) = (Content::default(), Meter::new(100));
                letters.chunks(size).for_each(|chunk| content.take(&String::from_iter(chunk), &mut meter));
                content.flush(&mut meter);
                assert_eq!([meter.take_progress().unwrap_or_default().text, content.into_text()], [answer; 2]);
            }
        }
    }
}
