use tosac_track::table::{CsvWriter, TableReader};

fn reader(bytes: &[u8]) -> TableReader<'_> {
    TableReader::new("t.csv", bytes, |header| header.find("name").is_some()).unwrap()
}

fn read(bytes: &[u8]) -> anyhow::Result<Vec<(String, Option<f64>)>> {
    let mut table = reader(bytes);
    let (name, time) = (table.require("name")?, table.require("time [ns]")?);
    let mut rows = Vec::new();
    while let Some(row) = table.next_row()? {
        rows.push((row.text(name).to_owned(), row.number(time)?));
    }
    Ok(rows)
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let plain = "name,time [ns]\ncafé,1234.5\nb,\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        plain.as_bytes(),
        &utf16,
        "name,time [ns]\rcafé,\"1,234.5\"\rb,n/a".as_bytes(),
        "\u{feff}Results, May;;\r\n;;\r\nNAME;Time (ns);\r\ncafé;1.234,5;\r\n;;\r\nb;;\r\n".as_bytes(),
        "sep=\t\nname\ttime_ns\n café \t1\u{202f}234,5\nname\ttime_ns\nb\n".as_bytes(),
    ] {
        assert_eq!(read(bytes).unwrap(), [("café".to_owned(), Some(1234.5)), ("b".to_owned(), None)]);
    }
}

#[test]
fn errors_name_the_place() {
    let error = read(b"title\r\n\r\nname,time [ns]\r\na,1\r\n\r\nb,fast").unwrap_err();
    assert_eq!(error.to_string(), r#"t.csv, line 6, column "time [ns]": "fast" is not a number"#);
    assert_eq!(read(b"name,size\n").unwrap_err().to_string(), r#"t.csv has no column "time [ns]""#);
}

#[test]
fn other_cells_settle_an_ambiguous_number_or_else_it_is_refused() {
    assert_eq!(read(b"name;time [ns]\na;1.234\nb;2,5\n").unwrap()[0].1, Some(1234.0));
    assert_eq!(read(b"name;time [ns]\na;1.234\nb;2.5\n").unwrap()[0].1, Some(1.234));
    for text in ["name;time [ns]\na;1,234\n", "name,time [ns]\na,\"1,234\"\n"] {
        assert!(read(text.as_bytes()).unwrap_err().to_string().contains("could be 1234 or 1.234"), "{text}");
    }
}

#[test]
fn formulas_are_written_as_text_and_read_back() {
    let mut csv = CsvWriter::new(Vec::new());
    csv.row(["name", "time [ns]"]).unwrap();
    csv.row(["=1+1", "-3.5"]).unwrap();
    let bytes = csv.finish().unwrap();
    assert_eq!(bytes, b"name,time [ns]\n'=1+1,-3.5\n");
    assert_eq!(read(&bytes).unwrap(), [("=1+1".to_owned(), Some(-3.5))]);
}

#[test]
fn an_encoding_is_never_guessed() {
    let error = TableReader::new("t.csv", &b"name,time\na,1\ncaf\xe9,2\n"[..], |_| true).err().unwrap();
    assert_eq!(error.to_string(), "t.csv, line 3 is not UTF-8 text; save the file as UTF-8");
}
