//! Tables as people save them.

use serde_json::Value;

use super::*;
use crate::import_csv;

const CLEAN: &str = "\
username,first name,last name,mail,groups,start date,end date,disabled,cost centre
zoe.example,Zoë,\"Example, Jr.\",zoe@example.com,\"Sales, R&D\",2030-01-01,2030-01-31,no,7
former,Former,Example,,sales,,,yes,
";

fn imported(file: &[u8], columns: &[(Field, &str)]) -> Result<Vec<String>, String> {
    let columns = columns.iter().map(|(field, header)| (*field, (*header).to_owned())).collect();
    let import = import_csv(file, &columns, "idm").map_err(|error| error.to_string())?;
    let show = |each: &Value| format!("{} {}", each["metadata"]["name"], each["spec"]).replace('"', "");
    Ok(import.manifests.iter().map(|each| show(each).replace("kanidmRef:{name:idm},", "")).collect())
}

#[test]
fn a_row_is_a_person_and_its_groups_have_it_as_a_member() {
    let expected = [
        "zoe-example {kanidmName:zoe.example,personAttributes:{accountExpire:2030-02-01T00:00:00Z,\
         accountValidFrom:2030-01-01T00:00:00Z,displayname:Zoë Example, Jr.,mail:[zoe@example.com]}}",
        "former {disabled:true,personAttributes:{displayname:Former Example}}",
        "r-d {members:[zoe.example]}",
        "sales {members:[former,zoe.example]}",
    ];
    assert_eq!(imported(CLEAN.as_bytes(), &[]).unwrap(), expected);
    let notes = import_csv(CLEAN.as_bytes(), &Columns::new(), "idm").unwrap().notes;
    assert_eq!(notes, ["line 2, group R&D: renamed to r-d", "column \"cost centre\" left out; --column can map it"]);
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let with = |separator: u8| {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(vec![]);
        rows(CLEAN, b',').for_each(|(_, row)| writer.write_record(&row).unwrap());
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    };
    let expected = imported(CLEAN.as_bytes(), &[]);
    for separator in SEPARATORS {
        let text = with(*separator);
        let (header, body) = text.split_once('\n').unwrap();
        let empty = char::from(*separator).to_string().repeat(8);
        let untidy =
            format!("\u{feff}Staff, all; by account{empty}\n\n{}\n{empty}\n\n{body}{empty}", header.to_uppercase());
        for file in [
            text.replace('\n', "\r").into_bytes(),
            format!("sep={}\n{text}{header}\n", char::from(*separator)).into_bytes(),
            untidy.replace('\n', "\r\n").into_bytes(),
            untidy.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            assert_eq!(imported(&file, &[]), expected, "{}", String::from_utf8_lossy(&file));
        }
    }
}

#[test]
fn what_active_directory_and_hr_systems_write_is_understood() {
    let file = br#"sAMAccountName,MemberOf,End Date
ada,"CN=Admins,OU=Groups,DC=example;CN=Sales\, East,DC=example",9999-12-31"#;
    let expected = ["ada {personAttributes:{displayname:ada}}", "admins {members:[ada]}", "sales-east {members:[ada]}"];
    assert_eq!(imported(file, &[]).unwrap(), expected);
}

#[test]
fn a_date_may_be_written_in_any_way_that_has_one_reading() {
    for text in ["2030-02-03", "2030/02/03", "3 Feb 2030", "03-Feb-2030", "Feb 3, 2030", "2030-02-03T01:00:00+01:00"] {
        assert_eq!(cells::time(Field::ValidFrom, text), Ok(Some("2030-02-03T00:00:00Z".to_owned())), "{text}");
    }
    assert!(cells::time(Field::ValidFrom, "03/02/30").unwrap_err().contains("more than one way"));
}

#[test]
fn columns_can_be_mapped_and_turned_off() {
    let file = b"Kennung;Name;Login;E-Mail\nada;Ada Example;1;a@example.com";
    let found = imported(file, &[(Field::Name, "kennung"), (Field::Mail, "")]).unwrap();
    assert_eq!(found, ["ada {personAttributes:{displayname:Ada Example}}"]);
}

#[test]
fn what_is_ambiguous_is_refused_with_its_row() {
    let cases: [(&[u8], &str); 16] = [
        (b"login,cn\na,A\nTotal,1", "row 3: \"Total\" looks like a sum"),
        (b"login,uidNumber\na,2.001", "row 2: \"2.001\" as gidnumber is not plain digits"),
        (b"login,cn,groups\na,A,\"staff\nb,B\nc,C", "row 2: a cell takes in the rows after it"),
        (b"login, cn\na, \"Ada\"", "row 2: the quote in"),
        ("login\nzoë\nzoe".as_bytes(), "row 3: \"zoe\" is in row 2 too"),
        (b"login,groups\na,C++ Devs\nb,C# Devs", "row 3: \"C# Devs\" and \"c++ devs\" in row 2 would be one group"),
        (b"", "it is empty"),
        (
            b"Staff\nName,Mail\nAda,a@example.com",
            "row 2: no column is known to have the user names, among \"Name\", \"Mail\"",
        ),
        (b"login,uid\na,b", "row 1: both \"login\" and \"uid\" may be the username"),
        (
            b"login,end date\n\n\na,01/02/2030",
            "row 4: \"01/02/2030\" as accountExpire can be read in more than one way",
        ),
        (b"login,end date\na,2030-01-02 10:00", "row 2: \"2030-01-02 10:00\" as accountExpire"),
        (b"login,cn\r\na,A\r\nA,B\r\n,C", "row 3: \"A\" is in row 2 too. Keep one of them\nrow 4: it has no user name"),
        (b"login,cn\na,Example, Ada", "row 2: \"Ada\" is beyond the last column"),
        (b"login,note\na,\"open\nb,x\nc,y", "row 2: a cell takes in the rows after it"),
        (b"login,disabled\na,perhaps", "row 2: \"perhaps\" as disabled is neither"),
        (b"login,cn\na,Zo\xeb", "row 2: it is not UTF-8"),
    ];
    for (file, expected) in cases {
        let error = imported(file, &[]).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    let error = imported(b"login\na", &[(Field::Mail, "Post")]).unwrap_err();
    assert_eq!(error, "row 1: there is no column \"Post\" among \"login\"");
}
