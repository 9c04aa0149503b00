//! Cutting a file's text into passages that know their place.

use std::fmt::Write;

/// Ends each page of a text that has pages.
pub const PAGE_BREAK: char = '\u{c}';

const MAX_CHARS: usize = 1200;
const MAX_HEADING_CHARS: usize = 120;
const MAX_HEADER_CHARS: usize = 600;
/// Past this many, a heading begins no new passage, so that tiny sections cannot multiply a text.
const MAX_SECTIONS: usize = 50_000;
const MAX_OUTLINE_LINES: usize = 40;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passage {
    pub page: Option<u32>,
    /// The nearest one above it.
    pub heading: String,
    /// One that begins within a table has that table's column names in front.
    pub text: String,
}

#[derive(Default)]
struct Cutter {
    done: Vec<Passage>,
    open: Passage,
    chars: usize,
    /// It has more than headings.
    has_body: bool,
    header: String,
    /// The header is no mere title.
    has_names: bool,
}

impl Cutter {
    fn close(&mut self) {
        let text = std::mem::take(&mut self.open.text);
        if !text.trim().is_empty() {
            self.done.push(Passage { text: text.trim_matches(['\n', '\r']).to_owned(), ..self.open.clone() });
        }
        (self.chars, self.has_body) = (0, false);
    }

    fn add(&mut self, piece: &str) {
        let chars = piece.chars().count();
        if self.chars + chars > MAX_CHARS && (self.has_body || self.chars > MAX_CHARS) {
            self.close();
        }
        if self.open.text.is_empty() && piece != self.header {
            self.open.text.push_str(&self.header);
        }
        self.open.text.push_str(piece);
        self.chars += chars;
    }
}

/// None, one or several. A title has one, even if it is merged across its columns.
fn kinds_of_cell(row: &str) -> usize {
    let mut cells = row.split(['|', ',', ';', '\t']).map(str::trim).filter(|cell| cell.contains(char::is_alphanumeric));
    cells.next().map_or(0, |first| 1 + usize::from(cells.any(|cell| cell != first)))
}

fn heading_of(line: &str) -> Option<String> {
    let title = line.trim_start_matches('#');
    let is_heading =
        (1..=6).contains(&(line.len() - title.len())) && title.starts_with(' ') && !title.trim().is_empty();
    is_heading.then(|| title.trim().trim_matches('*').chars().take(MAX_HEADING_CHARS).collect())
}

/// A line that is too long is cut after a sentence, or else after a word.
fn pieces(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = line.char_indices().nth(MAX_CHARS).map_or(line.len(), |(most, _)| {
            let after = |ends: &[&str]| {
                let places = ends.iter().filter_map(|end| Some(line[..most].rfind(end)? + end.len()));
                places.max().filter(|place| *place > most / 2)
            };
            after(&[". ", "? ", "! ", "。", "। "]).or_else(|| after(&[" "])).unwrap_or(most)
        });
        let piece;
        (piece, line) = line.split_at(end);
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// The file's name says whether plain text is a table, or has Markdown's headings. A document's text has them.
pub fn passages(text: &str, name: &str, is_document: bool) -> Vec<Passage> {
    let is_named =
        |endings: &[&str]| !is_document && endings.iter().any(|ending| name.to_lowercase().ends_with(ending));
    let (is_markdown, is_table) = (is_document || is_named(&[".md", ".markdown", ".mdx"]), is_named(&[".csv", ".tsv"]));
    let (has_pages, mut cutter, mut is_code) = (is_document && text.ends_with(PAGE_BREAK), Cutter::default(), false);
    for (page, text) in (1..).zip(text.split(|character| has_pages && character == PAGE_BREAK)) {
        cutter.open.page = has_pages.then_some(page);
        for line in text.split_inclusive('\n') {
            is_code ^= line.starts_with("```");
            let heading = heading_of(line).filter(|_| is_markdown && !is_code);
            if !(is_table || is_markdown && line.starts_with('|')) {
                (cutter.header, cutter.has_names) = (String::new(), false);
            } else if line.len() <= MAX_HEADER_CHARS
                && !cutter.has_names
                && kinds_of_cell(line) > kinds_of_cell(&cutter.header)
            {
                cutter.has_names = kinds_of_cell(line) > 1;
                line.clone_into(&mut cutter.header);
            }
            if let Some(heading) = &heading {
                if cutter.has_body && cutter.done.len() < MAX_SECTIONS {
                    cutter.close();
                }
                cutter.open.heading.clone_from(heading);
            }
            for piece in pieces(line) {
                cutter.add(piece);
                cutter.has_body |= heading.is_none() && !piece.trim().is_empty();
            }
        }
        cutter.close();
    }
    cutter.done
}

/// For a model that is sent the whole text.
pub fn with_page_numbers(text: &str) -> String {
    let Some(pages) = text.strip_suffix(PAGE_BREAK) else { return text.to_owned() };
    (1..)
        .zip(pages.split(PAGE_BREAK))
        .map(|(page, text): (u32, _)| format!("[page {page}]\n{}\n", text.trim()))
        .collect()
}

/// Its size, and its headings or else some of its beginnings, evenly spread.
pub fn outline(passages: &[Passage]) -> String {
    let pages =
        passages.last().and_then(|last| last.page).map(|pages| format!("{pages} pages, in ")).unwrap_or_default();
    let mut outline = format!("It has {pages}{} passages.", passages.len());
    let is_new = |place: &usize| *place == 0 || passages[*place].heading != passages[place - 1].heading;
    let mut places = Vec::from_iter((0..passages.len()).filter(is_new));
    let has_headings = places.len() > 1;
    if !has_headings {
        places = (0..passages.len()).step_by(passages.len().div_ceil(5).max(1)).collect();
    }
    for place in places.iter().step_by(places.len().div_ceil(MAX_OUTLINE_LINES).max(1)) {
        let Passage { page, heading, text } = &passages[*place];
        let (title, most) = if has_headings && !heading.is_empty() { (heading, 60) } else { (text, 200) };
        let title = String::from_iter(title.chars().take(most)).replace(char::is_control, " ");
        let page = page.map(|page| format!(", page {page}")).unwrap_or_default();
        _ = write!(outline, "\nPassage {}{page}: {title}", place + 1);
    }
    if places.len() > MAX_OUTLINE_LINES {
        _ = write!(outline, "\nThese are only some of its {} headings.", places.len());
    }
    outline
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_keep_every_word_and_know_their_page_their_heading_and_their_tables_header() {
        let rows = "| kettle | 20 |\n".repeat(100);
        let text =
            format!("# Book\n## One\n{}\u{c}\u{c}## Two\n| Item | Price |\n{rows}\u{c}", "Wörter und so. ".repeat(100));
        let cut = passages(&text, "a.pdf", true);
        let places = Vec::from_iter(cut.iter().map(|passage| (passage.page.unwrap(), passage.heading.as_str())));
        assert_eq!(places, [(1, "One"), (1, "One"), (3, "Two"), (3, "Two")]);
        assert!(cut[0].text.ends_with("so. ") && cut[3].text.starts_with("| Item | Price |\n| kettle"));
        let count = |word: &str| cut.iter().map(|passage| passage.text.matches(word).count()).sum::<usize>();
        assert_eq!([count("Wörter"), count("kettle")], [100, 100]);
        assert!(outline(&cut).ends_with("Passage 3, page 3: Two"));

        let table = passages(&format!("id;name\r\n{}", "7;# kettle\r\n".repeat(200)), "A.CSV", false);
        assert!(table.len() > 1 && table.iter().all(|passage| passage.text.starts_with("id;name\r\n7;")));
        let titled =
            passages(&format!("sep=;\nPrices;Prices\n\nid;name\n{}", "7;kettle\n".repeat(200)), "a.csv", false);
        assert!(titled[1].text.starts_with("id;name\n7;"));
        assert!(passages(&"a\u{c}".repeat(1000), "a.csv", false).len() < 5);
        assert!(passages(&"# a\nb\n".repeat(2 * MAX_SECTIONS), "a.md", false).len() < MAX_SECTIONS + 500);
        assert_eq!(passages("# a comment\nRUN true", "Dockerfile", false)[0].heading, "");
        assert_eq!(passages(&"字".repeat(3000), "a", false).len(), 3);
    }
}
