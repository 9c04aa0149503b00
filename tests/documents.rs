//! The files that people have: what a model gets of each, and how it looks things up in a long one.

use std::{fs, path::Path, process::Command};

use praxa_testkit::{
    Api,
    model::{Answer, call, delta, ending},
    of_type,
};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, finish, first, succeed, task, upload};

const SLIDES: &str = r#"<?xml version="1.0"?>
    <office:document xmlns="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:d="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"
    xmlns:t="urn:oasis:names:tc:opendocument:xmlns:text:1.0" office:version="1.2"
    office:mimetype="application/vnd.oasis.opendocument.presentation"><body><presentation>
    <d:page><d:frame><d:text-box><t:p>The launch is in Tromsø</t:p></d:text-box></d:frame></d:page>
    </presentation></body></office:document>"#;
const WORKBOOK: &str = r#"<?xml version="1.0"?>
    <office:document xmlns="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:s="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
    xmlns:t="urn:oasis:names:tc:opendocument:xmlns:text:1.0" office:version="1.2"
    office:mimetype="application/vnd.oasis.opendocument.spreadsheet"><body><spreadsheet>
    <s:table s:name="Stock"><s:table-row><s:table-cell><t:p>Käse</t:p></s:table-cell><s:table-cell/>
    <s:table-cell office:value-type="float" office:value="4.5"/></s:table-row></s:table>
    <s:table s:name="Orders"><s:table-row><s:table-cell><t:p>00731</t:p></s:table-cell>
    <s:table-cell office:value-type="date" office:date-value="2026-03-04"/></s:table-row></s:table>
    </spreadsheet></body></office:document>"#;

/// What LibreOffice saves of that source.
async fn saved_as(format: &str, (name, source): (&str, &str), folder: &Path) -> Vec<u8> {
    fs::write(folder.join(name), source).unwrap();
    let mut office = Command::new("soffice");
    office.current_dir(folder).arg(format!("-env:UserInstallation=file://{}/office", folder.display()));
    office.args(["--headless", "--convert-to", format, name]);
    office.args(name.ends_with("html").then_some("--infilter=HTML (StarWriter)"));
    succeed(office).await;
    fs::read(folder.join(name).with_extension(format)).unwrap()
}

fn page_of(body: &str) -> String {
    format!("<!doctype html><html><meta charset=utf-8><body>{body}</body></html>")
}

fn about(file: &Value) -> Value {
    task(json!({"input": "What does it say?"}), json!({"fileIds": [file["id"]]}))
}

/// What the model is sent of a file.
async fn sent_of(fabric: &Fabric, file: &Value) -> String {
    finish(&fabric.api, about(file)).await;
    let content = fabric.model.last().1["messages"][0]["content"].take();
    content.as_str().or(content[0]["text"].as_str()).map_or_else(|| content.to_string(), str::to_owned)
}

async fn text_of(api: &Api, file: &Value) -> String {
    api.get(&format!("/v1/files/{}/text", file["id"].as_str().unwrap())).await.text
}

pub fn calling(tool: &str, arguments: Value) -> Answer {
    ending(vec![call(0, "c", tool, &arguments.to_string())], "tool_calls", 5)
}

pub fn saying(text: &str) -> Answer {
    ending(vec![delta(json!({"content": text}))], "stop", 5)
}

#[tokio::test]
async fn what_an_office_program_saves_gives_the_model_its_facts_and_a_broken_file_fails_alone() {
    let mut fabric = Fabric::start("").await;
    let (api, folder) = (fabric.api.clone(), fabric.path(""));
    let page =
        page_of("<h1>Prices</h1><p>客户希望发票用邮寄</p><table><tr><td>Kettle<td>20 €<tr><td>Lid<td>3 €</table>");
    let mut saved = Vec::new();
    for (format, source, facts) in [
        ("docx", ("a.html", &*page), &["# Prices", "客户希望发票用邮寄", "| Kettle | 20 € |"][..]),
        ("xlsx", ("a.fods", WORKBOOK), &["Stock", "| Käse |  | 4.5 |", "Orders", "| 00731 | "]),
        ("pptx", ("a.fodp", SLIDES), &["The launch is in Tromsø"]),
    ] {
        // The name and the browser's guess are both wrong.
        saved.push(saved_as(format, source, &folder).await);
        let sent = sent_of(&fabric, &upload(&api, "a.txt", "image/png", saved.last().unwrap().clone()).await).await;
        assert!(facts.iter().all(|fact| sent.contains(fact)), "{sent}");
    }
    let sent =
        sent_of(&fabric, &upload(&api, "a", "", page.replace("<h1>", "<script>hidden()</script><h1>")).await).await;
    assert!(sent.contains("# Prices") && sent.contains("Kettle") && !sent.contains("hidden"), "{sent}");

    let (docx, locked) = (&saved[0], [&b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"[..], &[0; 600]].concat());
    for broken in [docx[..docx.len() / 2].to_vec(), locked] {
        let file = upload(&api, "b.docx", "", broken).await;
        let refusal = api.post("/v1/execute", about(&file)).await;
        assert!(refusal.status == 400 && refusal.text.contains("context.fileIds.0"), "{refusal:?}");
        assert!(file["unusable"].is_string(), "{file}");
    }

    let pdf = upload(&api, "a.bin", "", saved_as("pdf", ("a.html", &page), &folder).await).await;
    let scan = page_of("<table bgcolor=gray width=300><tr><td>&nbsp;</table>");
    let scan = upload(&api, "scan.pdf", "", saved_as("pdf", ("scan.html", &scan), &folder).await).await;
    for whole in [&pdf, &scan] {
        assert!(sent_of(&fabric, whole).await.contains("data:application/pdf;base64,"));
    }
    fabric.add_config("[models.plain]\nprovider = 'main'\nname = 'plain'\ninput_usd_per_mtok = 1\noutput_usd_per_mtok = 1\nquirks.pdfs = false");
    let config = fs::read_to_string(fabric.path("praxa.toml")).unwrap();
    fs::write(fabric.path("praxa.toml"), config.replace("lanes.default = ['main']", "lanes.default = ['plain']"))
        .unwrap();
    fabric.restart("scheduler").await;
    fabric.restart("gateway").await;
    let sent = sent_of(&fabric, &pdf).await;
    assert!(sent.contains("Kettle") && sent.contains("20 €") && !sent.contains("base64"), "{sent}");
    let (_, events) = finish(&api, about(&scan)).await;
    assert!(first(&events, "warning")["message"].as_str().unwrap().contains("it is a scan"), "{events:?}");
    assert!(fabric.model.bodies().last().unwrap().contains("it is a scan"));
}

#[tokio::test]
async fn text_reads_the_same_however_it_was_saved_and_whatever_the_browser_guessed() {
    let fabric = Fabric::start("").await;
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    let (cheese, marked, source) = ("Käse;4,50 €", "\u{feff}Käse;4,50 €", "export const total = (a: number) => a;");
    for (name, guess, bytes, text) in [
        ("a.csv", "application/vnd.ms-excel", b"K\xe4se;4,50 \x80".to_vec(), cheese),
        ("a.csv", "text/csv", marked.into(), cheese),
        ("a.txt", "text/plain", utf16(marked, u16::to_le_bytes), cheese),
        ("a.txt", "", utf16(marked, u16::to_be_bytes), cheese),
        ("a.csv", "", b"\xd2\xee\xe2\xe0\xf0;\xd6\xe5\xed\xe0\r\n\xd1\xfb\xf0;450".to_vec(), "Товар;Цена\r\nСыр;450"),
        ("cart.ts", "video/mp2t", source.into(), source),
        ("Dockerfile", "application/octet-stream", "FROM scratch".into(), "FROM scratch"),
        ("cars.csv", "", "BMW;MZ;GIF89a".into(), "BMW;MZ;GIF89a"),
    ] {
        let is_code_page = str::from_utf8(&bytes).is_err() && !bytes.contains(&0);
        let file = upload(&fabric.api, name, guess, bytes).await;
        assert!(sent_of(&fabric, &file).await.contains(&format!(">\n{text}\n</file>")), "{}", fabric.model.last().1);
        assert_eq!(file["warning"].as_str().is_some_and(|it| it.contains("guessed to be windows-125")), is_code_page);
        assert_eq!(text_of(&fabric.api, &file).await.trim_start_matches('\u{feff}'), text);
    }
}

#[tokio::test]
async fn a_question_about_one_page_of_two_hundred_is_answered_with_its_citation() {
    let fabric = Fabric::start("").await;
    let filler = "<p>Staff file their expense reports within thirty days of travel, and keep each receipt.".repeat(12);
    let pages = (1..=200).map(|page| {
        let fact = if page == 137 { "<p>Sabbaticals last eleven weeks." } else { "" };
        format!(
            "<h2 style='page-break-before: {}'>Rule {page}</h2>{fact}{filler}",
            if page > 1 { "always" } else { "auto" }
        )
    });
    let pdf = saved_as("pdf", ("book.html", &page_of(&String::from_iter(pages))), &fabric.path("")).await;
    let file = upload(&fabric.api, "handbook.pdf", "", pdf).await;
    assert_eq!(file["pages"], 200);

    // Finds the marker first, since the stand-in cannot read.
    let search = calling("search", json!({"query": "How long is a sabbatical?"}));
    fabric.model.queue([search.clone(), calling("read", json!({"id": file["id"], "page": 138})), saying("")]);
    let (_, events) = finish(&fabric.api, about(&file)).await;
    let [found, next] = [0, 1].map(|place| of_type(&events, "tool.completed")[place]["result"]["data"][0].clone());
    assert!(next["page"] == 138 && next["text"].as_str().unwrap().contains("Rule 138"), "{next}");

    let (before, [found, unread]) =
        (fabric.model.bodies().len(), [&found, &next].map(|it| it["marker"].as_str().unwrap()));
    fabric.model.queue([search, saying(&format!("Eleven weeks {found}, and see {unread}."))]);
    let (run, events) = finish(&fabric.api, about(&file)).await;
    let cited = run["result"]["citations"].as_array().unwrap();
    assert_eq!((cited.len(), &cited[0]["page"], &cited[0]["fileId"]), (1, &json!(137), &file["id"]));
    assert!(cited[0]["text"].as_str().unwrap().contains("eleven weeks") && fabric.told().contains("eleven weeks"));
    assert_eq!(first(&events, "warning")["code"], "citation_unfounded");
    let sent = fabric.model.bodies().split_off(before);
    let tokens = praxa_run::money::count_tokens(sent.iter().map(String::as_str));
    assert!(sent.len() == 2 && tokens.conservative < 10_000, "{tokens:?}");
    let request = fabric.api.get(&format!("{}/steps/2/request", run["links"]["self"].as_str().unwrap())).await.ok();
    assert_eq!(request["exact"], true);
}

#[tokio::test]
async fn a_result_that_was_cut_is_searched_and_read_on() {
    let fabric = Fabric::start("max_result_bytes = 2000").await;
    let lines = String::from_iter((0..400).map(|line| format!("Parcel {line} is on its way. ")));
    let long = json!({"then": "structured", "say": format!("{lines}The zebra crate is lost. {lines}")});
    let steps = json!([[["lookup", long]], [["search", {"query": "zebras"}]], [["read", {"id": "call00001", "from": 3, "to": 4}]]]);
    let (_, events) = finish(&fabric.api, task(json!({"input": calls(steps)}), json!({}))).await;
    let results = Vec::from_iter(of_type(&events, "tool.completed").into_iter().map(|event| &event["result"]));
    assert!(!results[0].to_string().contains("zebra") && results[1]["data"][0].to_string().contains("crate is lost"));
    assert_eq!((&results[2]["data"][1]["number"], &results[2]["next"]), (&json!(4), &json!(5)));
    let offers =
        Vec::from_iter(fabric.model.requests().iter().map(|it| it["tools"].to_string().contains("\"search\"")));
    assert_eq!(offers, [false, true, true, true]);
    assert!(fabric.told().contains("under the id call00001"));
}
