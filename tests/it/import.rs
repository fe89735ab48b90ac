//! `midturn import`, and real text through it.

use serde_json::json;

use crate::support::*;

/// Paragraphs in many scripts, this crate's own code, awkward bytes, and several megabytes.
pub fn real_texts() -> Vec<String> {
    let languages = include_str!("../fixtures/languages.txt");
    let code = [include_str!("../../src/rules/select.rs"), include_str!("../../migrations/sqlite/0001_queue.sql")];
    let awkward = [
        "\0",
        "nul\0in the middle",
        "crlf\r\nline\r\n",
        " ",
        "\u{feff}mark",
        "e\u{301} \u{e9}",
        "\u{1b}[2J",
        "123",
        "null",
    ];
    let paragraphs = [languages, code[0], code[1]].into_iter().flat_map(|document| document.split_inclusive("\n\n"));
    paragraphs.chain(awkward).map(Into::into).chain([languages.repeat(3000)]).collect()
}

/// Imports the texts with every priority in turn, and gives them in drain order.
pub fn import_real_texts(place: &Place) -> Vec<String> {
    let (texts, priorities) = (real_texts(), ["now", "next", "later"]);
    let line = |(n, text)| format!("{}\n", json!({"context_id": "main", "text": text, "priority": priorities[n % 3]}));
    finish(&mut place.command("import -"), String::from_iter(texts.iter().enumerate().map(line)).as_bytes()).ok();
    (0..3).flat_map(|tier| texts.iter().skip(tier).step_by(3).cloned()).collect()
}

#[test]
fn real_text_goes_through_import_and_drain_byte_for_byte() {
    let place = Place::new();
    let expected = import_real_texts(&place);
    assert!(place.run("drain --context main --max-priority later --json").field("text") == expected);
    assert_eq!(place.run("list").ok(), "");
}

#[test]
fn import_reads_back_what_list_writes() {
    let (from, to) = (Place::new(), Place::new());
    from.run("enqueue --context a --priority now --source sub --meta k=v --ttl 2h report").ok();
    from.run("enqueue --context b --command /clear").ok();
    finish(&mut from.command("import -"), br#"{"context_id": "b", "text": "", "attachments": [{"url": "x"}]}"#).ok();
    let listed = from.run("list --json").ok();
    assert_eq!(finish(&mut to.command("import -"), listed.as_bytes()).ok(), "imported 3 inputs\n");
    assert_eq!(finish(&mut to.command("import -"), listed.as_bytes()).ok(), "imported 0 inputs; 3 already stored\n");
    for field in
        ["uuid", "context_id", "priority", "text", "source", "metadata", "attachments", "enqueued_at", "ttl", "command"]
    {
        assert_eq!(to.run("list --json").field(field), from.run("list --json").field(field));
    }
}

#[test]
fn a_copy_keeps_authors_modes_due_times_detection_and_moves() {
    let (from, to) = (Place::new(), Place::new());
    for arguments in ["--delay 10h --coalescing-key beat a", "--author Kim --mode passive b", "--detect-command /c"] {
        from.run(&format!("enqueue --context main {arguments}")).ok();
    }
    from.run("enqueue --context main --key d --detect-command d").ok();
    from.run("edit --context main --key d --front").ok();
    finish(&mut to.command("import -"), from.run("list --json").ok().as_bytes()).ok();
    for (field, expected) in [
        ("text", ["d", "b", "/c", "a"]),
        ("author", ["null", "Kim", "null", "null"]),
        ("mode", ["steer", "passive", "steer", "steer"]),
        ("coalescing_key", ["null", "null", "null", "beat"]),
        ("command", ["false", "false", "true", "false"]),
        ("detect_command", ["true", "false", "true", "false"]),
    ] {
        assert_eq!(to.run("list --json").field(field), expected);
    }
    assert_eq!(to.run("list --json").field("due_at"), from.run("list --json").field("due_at"));
    assert_eq!(to.run("drain --context main --json").field("text"), ["d", "b", "/c"]);
}

#[test]
fn in_a_copy_an_urgent_correction_still_follows_what_it_corrects() {
    let (from, to) = (Place::new(), Place::new());
    let arguments = ["later a", "next delete", "now keep", "next b", "now c"];
    let uuids = arguments.map(|it| from.run(&format!("enqueue --context main --priority {it}")).ok().trim().to_owned());
    finish(&mut to.command("import -"), from.run("list --json").ok().as_bytes()).ok();
    assert_eq!(to.run("list --json").field("text"), ["keep", "c", "delete", "b", "a"]);
    assert_eq!(to.run("drain --context main --max-priority later --merge --json").json()[0]["uuids"], json!(uuids));
}

#[test]
fn a_number_keeps_its_digits() {
    let place = Place::new();
    let line = br#"{"context_id": -1001234567890123457, "key": 123456789012345678901234567890, "text": "a",
        "author": 9007199254740993, "coalescing_key": 0, "metadata": {"ts": 1712345678.000200, "n": -1e3, "s\"": "1"}}"#;
    finish(&mut place.command("import -"), &line.map(|byte| if byte == b'\n' { b' ' } else { byte })).ok();
    let stored =
        &place.run("status --context -1001234567890123457 --key 123456789012345678901234567890 --json").json()[0];
    assert_eq!([&stored["author"], &stored["coalescing_key"]], ["9007199254740993", "0"]);
    assert_eq!(stored["metadata"], json!({"ts": "1712345678.000200", "n": "-1e3", "s\"": "1"}));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let clean = "{\"context_id\": \"main\", \"text\": \"한\"}\n{\"context_id\": \"main\", \"text\": \"b\", \"priority\": \"now\"}\n";
    let files = [
        clean.trim_end().into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\n  \n{}", clean.replace('\n', " \n\n")).into_bytes(),
        clean.replace("now", "NOW").replace("\"text", "\"Text").into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    ];
    for file in files {
        let place = Place::new();
        std::fs::write(place.beside(".jsonl"), file).unwrap();
        place.run("import agent.db.jsonl").ok();
        assert_eq!(place.run("list --json").field("text"), ["b", "한"]);
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_stored() {
    let huge = format!(r#"{{"context_id": "main", "text": "{}"}}"#, "x".repeat((16 << 20) + 1));
    let bad_lines: [(&[u8], &str); 26] = [
        (b"{\"context_id\": \"main\", \"text\": ", "EOF while parsing"),
        (b"[1]", "one JSON object"),
        (br#"{"text": "a"}"#, "context_id is missing"),
        (br#"{"context_id": "main", "text": ""}"#, "the text is empty"),
        (br#"{"context_id": "main", "text": 5}"#, "text: invalid type"),
        (br#"{"context_id": "main", "text": "a", "TEXT": "b"}"#, "given twice"),
        (br#"{"context_id": "main", "text": "a", "priority": "soon"}"#, "unknown priority \"soon\""),
        (br#"{"context_id": "main", "text": "a", "prority": "now"}"#, "unknown field `prority`"),
        (br#"{"context_id": "main", "text": "a", "enqueued_at": "01/02/2024"}"#, "RFC 3339"),
        (b"{\"context_id\": \"main\", \"text\": \"caf\xe9\"}", "not UTF-8"),
        (br#"{"context_id": "main", "text": "", "attachments": [ ]}"#, "the text is empty"),
        (br#"{"context_id": "main", "text": "a", "attachments": {}}"#, "attachments"),
        (br#"{"context_id": "main", "text": "a", "attachments": [1e999]}"#, "out of range"),
        (br#"{"context_id": "main", "text": "a", "attachments": [{"\ud800": 1}]}"#, "hex escape"),
        (
            br#"{"context_id": "main", "text": "a", "metadata": {"k": true, "l": 1}}"#,
            r#""k" must be a string or a number"#,
        ),
        (br#"{"context_id": "main", "text": "a", "metadata": [1]}"#, "metadata must be a JSON object"),
        (br#"{"context_id": 1.0, "text": "a"}"#, "context_id 1.0 is in floating point"),
        (br#"{"context_id": "main", "text": "a", "key": 1E3}"#, "key 1E3 is in floating point"),
        (br#"{"context_id": "main", "text": "a", "author": {"id": 1}}"#, "author must be a string or an integer"),
        (br#"{"context_id": "main", "text": "a", "coalescing_key": ""}"#, "the coalescing key is empty"),
        (br#"{"context_id": "main", "text": "a", "mode": "soon"}"#, "unknown mode"),
        (br#"{"context_id": "main", "text": "/a", "mode": "passive", "command": true}"#, "cannot be a command"),
        (br#"{"context_id": "main", "text": "a", "detect_command": 1}"#, "detect_command must be true or false"),
        (br#"{"context_id": "main", "text": "a", "due_at": "2030-01-31 09:00:00"}"#, "Z or an offset"),
        (br#"{"context_id": "main", "text": "a", "due_at": "1969-01-01T00:00:00Z"}"#, "1970 to 9999"),
        (huge.as_bytes(), "16 MiB"),
    ];
    for (line, cause) in bad_lines {
        let place = Place::new();
        let finished = finish(
            &mut place.command("import -"),
            &[b"{\"context_id\": \"main\", \"text\": \"fine\"}\n\n", line].concat(),
        );
        assert!(finished.stderr.contains("line 3: "), "{}", finished.stderr);
        finished.fails(1, cause);
        assert!(!place.file.exists());
    }
}

#[test]
fn a_refusal_by_the_queue_stores_nothing() {
    let place = Place::new();
    let uuid = place.run("enqueue --context main a").ok();
    let lines = format!(
        "{}\n{}",
        json!({"context_id": "main", "text": "b"}),
        json!({"context_id": "sub", "text": "c", "uuid": uuid.trim()})
    );
    finish(&mut place.command("import -"), lines.as_bytes()).fails(1, "line 2: uuid");
    place.run("policy --total-cap 2").ok();
    finish(&mut place.command("import -"), lines.replace("uuid", "key").as_bytes()).fails(3, "queue full");
    assert_eq!(place.run("list --json").field("text"), ["a"]);
}

#[test]
fn malformed_utf_16_is_refused_with_its_line() {
    let units = |text: &str| Vec::from_iter(text.encode_utf16());
    let (start, end) = (units(r#"{"context_id": "main", "text": ""#), units("\"}\n"));
    // The first line is longer than any buffer.
    let first = [&[0xfeff], &*start, &units(&"😀".repeat(50_000)), &end].concat();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let file = |text: &[u16]| Vec::from_iter([&*first, &start, text, &end].concat().into_iter().flat_map(to_bytes));
        let (place, sound) = (Place::new(), file(&[0xfffd]));
        for bad in [&*file(&[0xd83d]), &file(&[0xde00, 0x61]), &sound[..sound.len() - 1]] {
            finish(&mut place.command("import -"), bad).fails(1, "line 2: it is not UTF-16");
            assert!(!place.file.exists());
        }
        finish(&mut place.command("import -"), &sound).ok();
        assert!(place.run("list --json").field("text") == ["😀".repeat(50_000), "\u{fffd}".into()]);
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_can_be_read_only_once_is_imported() {
    let line = br#"{"context_id": "main", "text": "a"}"#;
    assert_eq!(finish(&mut Place::new().command("import /dev/stdin"), line).ok(), "imported 1 input\n");
}
