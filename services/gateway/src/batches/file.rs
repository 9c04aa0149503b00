//! The items in a file of JSON Lines or CSV.

use csv::StringRecord;
use praxa_contract::{batch::BatchItem, parse_exact_body};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

const DELIMITERS: [u8; 4] = *b",;\t|";
const OWN_COLUMNS: [&str; 6] = ["id", "input", "context", "userId", "conversationId", "organizationId"];
/// A header is looked for in this many rows.
const MAX_TITLE_ROWS: usize = 10;

/// It is given each item with its line, and may refuse it.
pub type Taker<'a, T = BatchItem> = dyn FnMut(usize, T) -> Result<(), String> + 'a;

/// Returns warnings. An error names its line.
pub fn read<T: DeserializeOwned + From<BatchItem>>(bytes: &[u8], take: &mut Taker<T>) -> Result<Vec<String>, String> {
    let (text, encoding) =
        praxa_documents::decode(bytes).ok_or("it is not text. Save it as CSV UTF-8, or as JSON Lines")?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut take = |line, item| take(line, item).map_err(|complaint| format!("line {line}: {complaint}"));
    let of_columns = match text.trim_start().chars().next() {
        Some('{') => read_lines(&text, &mut take).map(|()| None)?,
        _ if text.trim_start().starts_with("```") => {
            return Err("it is inside a Markdown fence. Remove the lines of backticks".to_owned());
        }
        Some('[') => {
            return Err("it is one JSON array. Put each item on a line of its own, with no brackets or commas between"
                .to_owned());
        }
        _ => read_table(&text, &mut |line, item| take(line, item.into()))?,
    };
    let guessed =
        || format!("The file is not UTF-8, and was read as {encoding}. If its letters are wrong, save it as UTF-8.");
    Ok((!encoding.starts_with("UTF")).then(guessed).into_iter().chain(of_columns).collect())
}

fn read_lines<T: DeserializeOwned>(text: &str, take: &mut Taker<T>) -> Result<(), String> {
    for (line, json) in (1..).zip(text.lines().map(str::trim)).filter(|(_, json)| !json.is_empty()) {
        take(line, item_in(json).map_err(|complaint| format!("line {line}: {complaint}"))?)?;
    }
    Ok(())
}

fn item_in<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    let item = json_in(json)?;
    if !item.is_object() {
        return Err("is not an object".to_owned());
    }
    serde_json::from_value(item).map_err(|error| error.to_string())
}

fn json_in(text: &str) -> Result<Value, String> {
    let value = parse_exact_body(text.as_bytes())
        .map_err(|problem| problem.detail.replace("$: the body", "it").replace("line 1 ", ""))?;
    praxa_json::refuse_repeats(text.as_bytes()).map_err(|repeat| repeat.to_string()).map(|()| value)
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Text that is in memory, in rows of any length, cannot fail.
    reader.into_records().map_while(Result::ok)
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// Ours are known whatever their case, and as `user_id` or `User ID` too.
fn column_name(cell: &str) -> &str {
    let letters = || cell.trim().bytes().filter(|byte| !b" _-".contains(byte)).map(|byte| byte.to_ascii_lowercase());
    let is_it = |name: &&str| letters().eq(name.bytes().map(|byte| byte.to_ascii_lowercase()));
    OWN_COLUMNS.into_iter().find(is_it).unwrap_or(cell.trim())
}

/// With how many rows are above it. Those can only be titles.
fn header(text: &str, delimiter: u8) -> Option<(usize, StringRecord)> {
    let is_header = |row: &StringRecord| row.iter().any(|cell| ["id", "input"].contains(&column_name(cell)));
    let mut top = rows(text, delimiter).take(MAX_TITLE_ROWS).enumerate();
    top.find(|(_, row)| is_header(row) || filled(row) > 1).filter(|(_, row)| is_header(row))
}

/// Returns a warning that says which columns the model sees, if that may surprise.
fn read_table(text: &str, take: &mut Taker) -> Result<Option<String>, String> {
    let headers = DELIMITERS.into_iter().filter_map(|delimiter| Some((delimiter, header(text, delimiter)?)));
    let (delimiter, (titles, header)) = headers
        .max_by_key(|(_, (titles, header))| (std::cmp::Reverse(*titles), header.len()))
        .ok_or("it must begin with a JSON object, or with a row that names its columns. One of those must be `input` or `id`")?;
    // With one column a comma is only text, and the file has no NUL.
    let delimiter = if header.len() == 1 { 0 } else { delimiter };
    let (names, mut seen) = (Vec::from_iter(header.iter().map(column_name)), std::collections::HashSet::new());
    if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(**name)) {
        return Err(format!("it has two columns named {name:.64}"));
    }
    let start_of = |row: &StringRecord| row.position().map_or(0, |position| position.byte() as usize);
    let (mut rows, mut next_line) = (rows(text, delimiter).peekable(), 1);
    for number in 0.. {
        let Some(row) = rows.next() else { break };
        let raw = &text[start_of(&row)..rows.peek().map_or(text.len(), start_of)];
        let line = next_line + raw.len() - raw.trim_start_matches('\n').len();
        next_line += raw.matches('\n').count();
        let refuse = |complaint: &str| format!("line {line}: {complaint}");
        // The reader would take the rows after it for part of the cell.
        if row.as_slice().contains('\n') && raw.matches('"').count() % 2 == 1 {
            return Err(refuse("a quotation mark is not closed"));
        }
        if number > titles && filled(&row) > 0 {
            take(line, item_of(&names, seen.contains("input"), &row).map_err(|complaint| refuse(&complaint))?)?;
        }
    }
    let others =
        Vec::from_iter(names.iter().copied().filter(|name| !name.is_empty() && !OWN_COLUMNS.contains(name))).join(", ");
    Ok((!others.is_empty()).then(|| match seen.contains("input") {
        true => format!("The model gets only the column input. Policy can read these, as context: {others:.512}."),
        false => format!("There is no column named input, so the model gets all of these: {others:.512}."),
    }))
}

/// Beside an `input`, other columns are context. Without one, they are the input.
fn item_of(names: &[&str], has_input: bool, row: &StringRecord) -> Result<BatchItem, String> {
    let (mut item, mut context, mut data) =
        (BatchItem { id: None, input: Value::Null, context: None }, Map::new(), Map::new());
    if row.len() < names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1) {
        return Err(format!("it has {} of the header's {} cells", row.len(), names.len()));
    }
    if row.iter().map(column_name).eq(names.iter().copied()) {
        return Err("it is the header again".to_owned());
    }
    for (column, cell) in row.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty()) {
        match names.get(column).copied().unwrap_or_default() {
            "" => {
                return Err(format!(
                    "its cell {} is under no heading. If that is part of the cell before, put the whole in quotation marks",
                    column + 1
                ));
            }
            "id" if ["total", "totals", "grand total", "sum"]
                .iter()
                .any(|word| cell.trim_end_matches(':').eq_ignore_ascii_case(word)) =>
            {
                return Err("it looks like a spreadsheet's total. Remove it, or give it another id".to_owned());
            }
            "id" => item.id = Some(json!(cell)),
            "input" => item.input = json!(cell),
            "context" => match json_in(cell).map_err(|complaint| format!("context: {complaint}"))? {
                Value::Object(members) => context.extend(members),
                _ => return Err("context: is not a JSON object".to_owned()),
            },
            name if has_input || OWN_COLUMNS.contains(&name) => _ = context.insert(name.to_owned(), json!(cell)),
            name => _ = data.insert(name.to_owned(), json!(cell)),
        }
    }
    if !data.is_empty() {
        item.input = item.id.iter().map(|id| ("id".to_owned(), id.clone())).chain(data).collect();
    }
    Ok(BatchItem { context: Some(context).filter(|context| !context.is_empty()), ..item })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(bytes: impl AsRef<[u8]>) -> Result<Value, String> {
        let mut items = Vec::new();
        read(bytes.as_ref(), &mut |_, item: BatchItem| {
            items.push(json!(item));
            Ok(())
        })?;
        Ok(items.into())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let expected = json!([{"id": "007", "input": "Käse, für 4,50 €\nGrüße", "context": {"userId": "ann"}}, {"id": "8", "input": "5\" nail"}]);
        let plain = "id,input,userId\n007,\"Käse, für 4,50 €\nGrüße\",ann\n8,5\" nail,\n";
        let excel = "sep=;\r\nTickets;;;\r\n;;;\r\n ID;Input ;User ID;\r\n007;\"Käse, für 4,50 €\r\nGrüße\";ann;\r\n;;;\r\n8;\"5\"\" nail\";;";
        let latin = Vec::from_iter(excel.chars().map(|letter| if letter == '€' { 0x80 } else { letter as u8 }));
        let wide =
            Vec::from_iter(format!("\u{feff}{}", excel.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes));
        let lines = format!("\u{feff}{}\r\n\r\n{}", expected[0], expected[1]);
        for file in
            [plain.into(), excel.into(), latin, wide, plain.replace('\n', "\r").into_bytes(), lines.into_bytes()]
        {
            assert_eq!(items(&file).unwrap(), expected, "{}", String::from_utf8_lossy(&file));
        }
        assert_eq!(items("id,input\n1,\"See\n| id | a | b |\"").unwrap()[0]["input"], "See\n| id | a | b |");
        assert_eq!(items("input\na, b; c\n\"d, e\"").unwrap(), json!([{"input": "a, b; c"}, {"input": "d, e"}]));
        assert_eq!(items("id,Subject\n1,Late").unwrap(), json!([{"id": "1", "input": {"id": "1", "Subject": "Late"}}]));
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (file, complaint) in [
            ("id,input\n1,\"a\nb\"\n\n2,a, b", "line 5: its cell 3 is under no heading"),
            ("id,input\n1,\"a\n2,b\n3,\"c\"\n", "line 2: a quotation mark is not closed"),
            ("id,input,team\n1,a", "line 2: it has 2 of"),
            ("id,input\n1,a\nID,input", "line 3: it is the header again"),
            ("id,input,Input\n", "two columns named input"),
            ("1,a\n2,b", "a row that names its columns"),
            ("id,amount\n1,5\nTotal,5", "line 3: it looks like a spreadsheet's total"),
            ("```csv\ninput\na\n```", "Markdown fence"),
            ("{\"input\": 1}\n\n{\"input\": 1, \"contxt\": {}}", "line 3: unknown field `contxt`"),
            ("{\"input\": 1}\n[1, 2, {}]", "line 2: is not an object"),
            ("PK\u{3}\u{4}\0\0", "it is not text"),
        ] {
            let refusal = items(file).unwrap_err();
            assert!(refusal.contains(complaint), "{refusal}");
        }
    }
}
