//! A workbook as tables that say what a person sees in it, and a warning of what they leave out.

use std::io::{Cursor, Read, Write};

use anydoc::{
    ConvertError,
    model::{Block, Cell, CellSlot, Table, inlines_to_plain_text},
};
use regex::Regex;
use zip::{ZipArchive, ZipWriter, result::ZipResult, write::SimpleFileOptions};

use crate::Reading;

/// Patterns in an xlsx's styles, and what replaces each.
const PLAINER_FORMATS: [(&str, &str); 3] = [
    // A colour may be a negative number's only sign. With one section, it gets a minus.
    (r#"formatCode="((?:&\w+;|[^;"&])*);\[(?i:red|color ?\d+)\][^"]*""#, r#"formatCode="$1""#),
    // East Asian dates and times, which the library would show as numbers.
    (r#"numFmtId="(?:2[7-9]|3[016]|5[0-478])""#, r#"numFmtId="14""#),
    (r#"numFmtId="3[23]""#, r#"numFmtId="21""#),
];
/// Patterns in its sheets, and what each means.
const GAPS: [(&str, &str); 2] = [
    (
        r#"<(?:row|col) [^>]*hidden="(?:1|true)"|<sheet [^>]*state="(?:very)?[hH]idden""#,
        "its hidden sheets, rows or columns are left out",
    ),
    // A formula whose value is an empty text has a type.
    (
        r#"<c(?: (?:[rs]="\w+"|t="n"))*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>"#,
        "some formulas have no saved value, and read as empty. Open it in a spreadsheet program, and save it",
    ),
];

pub(crate) fn read(bytes: &[u8]) -> Result<Reading, ConvertError> {
    // An older workbook is no archive, and the library names what is wrong with a broken one.
    let (plainer, gaps) = prepare(bytes).unwrap_or_else(|_| (bytes.to_vec(), Vec::new()));
    let warning = (!gaps.is_empty()).then(|| gaps.join(", and "));
    let mut text = String::new();
    for block in anydoc::to_document(&plainer, None)?.blocks {
        match block {
            Block::Heading { content, .. } => {
                text.extend(["## ", &in_one_line(&inlines_to_plain_text(&content)), "\n\n"])
            }
            Block::Table(table) => add_table(&table, &mut text),
            _ => {}
        }
    }
    if let Some(warning) = warning.as_ref().filter(|_| !text.is_empty()) {
        text.extend(["Note that ", warning, ".\n"]);
    }
    Ok(Reading { text, warning })
}

fn prepare(bytes: &[u8]) -> ZipResult<(Vec<u8>, Vec<&'static str>)> {
    let pattern = |pattern| Regex::new(pattern).expect("a valid pattern");
    let (mut archive, mut plainer) = (ZipArchive::new(Cursor::new(bytes))?, ZipWriter::new(Cursor::new(Vec::new())));
    let mut gaps = GAPS.map(|(sign, meaning)| (pattern(sign), meaning, false));
    for place in 0..archive.len() {
        let (name, mut xml) = (archive.by_index_raw(place)?.name().to_owned(), String::new());
        if name == "xl/styles.xml" {
            archive.by_index(place)?.read_to_string(&mut xml)?;
            let xml =
                PLAINER_FORMATS.iter().fold(xml, |xml, (from, to)| pattern(from).replace_all(&xml, *to).into_owned());
            plainer
                .start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))?;
            plainer.write_all(xml.as_bytes())?;
            continue;
        }
        if name == "xl/workbook.xml" || name.starts_with("xl/worksheets/") && name.ends_with(".xml") {
            archive.by_index(place)?.read_to_string(&mut xml)?;
            gaps.iter_mut().for_each(|(sign, _, is_found)| *is_found |= sign.is_match(&xml));
        }
        plainer.raw_copy_file(archive.by_index_raw(place)?)?;
    }
    Ok((plainer.finish()?.into_inner(), gaps.iter().filter(|gap| gap.2).map(|gap| gap.1).collect()))
}

fn in_one_line(text: &str) -> String {
    text.trim().replace(char::is_control, " ").replace('|', "\\|")
}

fn text_of(cell: &Cell) -> String {
    let paragraphs = cell.blocks.iter().filter_map(|block| match block {
        Block::Paragraph(inlines) => Some(inlines_to_plain_text(inlines)),
        _ => None,
    });
    in_one_line(&Vec::from_iter(paragraphs).join(" "))
}

/// A merged cell's value stands in each of its places, so that a row says the same in any passage.
fn add_table(table: &Table, text: &mut String) {
    for row in &table.grid {
        for slot in row {
            let origin = match slot {
                CellSlot::Covered { origin_row, origin_col } => &table.grid[*origin_row][*origin_col],
                origin => origin,
            };
            text.extend(["| ", &if let CellSlot::Origin(cell) = origin { text_of(cell) } else { String::new() }, " "]);
        }
        text.push_str("|\n");
    }
    text.push('\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
    const LINKS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

    fn read_sheet(sheet: &str) -> Reading {
        let links = |kind: &str, target: &str| {
            format!(
                r#"<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">
                <Relationship Id="a" Type="{LINKS}/{kind}" Target="{target}"/></Relationships>"#
            )
        };
        let styles = r##"<numFmts><numFmt numFmtId="164" formatCode="&quot;$&quot;0.00;[Red]&quot;$&quot;0.00"/></numFmts>
            <cellXfs><xf numFmtId="0"/><xf numFmtId="164"/><xf numFmtId="31"/></cellXfs>"##;
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, xml) in [
            ("_rels/.rels", links("officeDocument", "xl/workbook.xml")),
            ("xl/_rels/workbook.xml.rels", links("worksheet", "worksheets/sheet1.xml")),
            (
                "xl/workbook.xml",
                format!(
                    r#"<workbook xmlns="{MAIN}" xmlns:r="{LINKS}"><sheets><sheet name="A" r:id="a"/></sheets></workbook>"#
                ),
            ),
            ("xl/styles.xml", format!(r#"<styleSheet xmlns="{MAIN}">{styles}</styleSheet>"#)),
            ("xl/worksheets/sheet1.xml", format!(r#"<worksheet xmlns="{MAIN}">{sheet}</worksheet>"#)),
        ] {
            archive.start_file(name, SimpleFileOptions::default()).unwrap();
            archive.write_all(xml.as_bytes()).unwrap();
        }
        crate::readers::read(&archive.finish().unwrap().into_inner()).unwrap()
    }

    #[test]
    fn cells_keep_their_sign_their_date_and_their_merged_group_and_gaps_are_named() {
        let whole = read_sheet(
            r#"<sheetData><row r="1"><c r="A1" t="str"><v>a|b</v></c><c r="B1" s="1"><v>-50</v></c><c r="C1" t="str"><f>""</f><v></v></c></row>
            <row r="2"><c r="B2" s="2"><f>D1</f><v>46085</v></c></row></sheetData><mergeCells><mergeCell ref="A1:A2"/></mergeCells>"#,
        );
        assert_eq!((whole.text.trim(), whole.warning), ("| a\\|b | -$50.00 |\n| a\\|b | 2026-03-04 |", None));
        let gaps = read_sheet(
            r#"<sheetData><row r="1"><c r="A1"><v>1</v></c><c r="B1"><f>A1</f><v /></c></row><row r="2" hidden="1"/></sheetData>"#,
        );
        assert!(gaps.warning.is_some_and(|it| GAPS.iter().all(|gap| it.contains(gap.1)) && gaps.text.contains(&it)));
    }
}
