//! A table of persons, as an HR system or a spreadsheet saves it, turned into the records of a directory.

mod cells;
mod header;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use csv::{ReaderBuilder, StringRecord};
use kaniward_api::{finding::quote, identity::Kind};

use cells::{groups_in, items, one_line, yes_or_no};
pub use header::{Columns, Field};

use crate::{
    import::entry_name,
    ldif::{Record, to_utf8},
};

/// The separators that are tried. Of two that fit equally well, the earlier wins.
const SEPARATORS: &[u8] = b",;\t|:^~";
/// How far down the header may be.
const MAX_TITLE_ROWS: usize = 50;
/// A row of a few bytes becomes a manifest, so the size of a file says little about the memory that it takes.
const MAX_ROWS: usize = 250_000;
/// How the last row of a report starts.
const SUMS: [&str; 3] = ["total", "subtotal", "grand total"];
const MAX_FAULTS: usize = 20;
/// A line that is put after the last. The parser closes a quote that is open at the end, so only this shows one.
const END: &str = "\0end";

/// All that is ambiguous in a table.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct TableError(Vec<String>);

fn fault(row: usize, problem: impl std::fmt::Display) -> TableError {
    TableError(vec![format!("row {row}: {problem}")])
}

/// Each row that is not empty, with the number of the line on which it starts.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let numbered = |row: StringRecord| {
        // The position is that of the empty lines before the row.
        let position = row.position()?;
        let skipped = text.get(position.byte().try_into().ok()?..)?.bytes().take_while(|byte| *byte == b'\n').count();
        Some((usize::try_from(position.line()).ok()? + skipped, row))
    };
    let all = reader.from_reader(text.as_bytes()).into_records().flatten();
    all.filter(|row| row.iter().any(|cell| !cell.is_empty())).filter_map(numbered)
}

struct Header {
    separator: u8,
    line: usize,
    row: StringRecord,
    columns: BTreeMap<Field, usize>,
    /// Whether the file has a space between a separator and a quote, which the parser then takes for text.
    has_spaced_quotes: bool,
}

impl Header {
    /// The row that names the most fields, a user name among them, with whichever separator.
    fn find(text: &str, mapped: &Columns) -> Result<Self, TableError> {
        let with_separator = |separator: &u8| {
            let separator = *separator;
            let candidate = move |(line, row)| (header::columns_of(&row, mapped), separator, line, row);
            rows(text, separator).take(MAX_TITLE_ROWS).map(candidate)
        };
        let candidates = SEPARATORS.iter().flat_map(with_separator);
        let best = candidates.min_by_key(|(columns, _, line, _)| (std::cmp::Reverse(columns.len()), *line));
        let (columns, separator, line, row) = best.ok_or_else(|| TableError(vec!["it is empty".to_owned()]))?;
        let is_missing = |(field, header): &(&Field, &String)| !header.is_empty() && !columns.contains_key(field);
        let headers = row.iter().take(MAX_FAULTS).map(quote).collect::<Vec<_>>().join(", ");
        if let Some((_, header)) = mapped.iter().find(is_missing) {
            return Err(fault(line, format!("there is no column {} among {headers}", quote(header))));
        }
        if !columns.contains_key(&Field::Name) {
            let remedy = "Say which has them with --column username=HEADER";
            return Err(fault(line, format!("no column is known to have the user names, among {headers}. {remedy}")));
        }
        if let Some((field, [first, second, ..])) =
            columns.iter().map(|(field, all)| (field, &all[..])).find(|(_, all)| all.len() > 1)
        {
            let [first, second] = [first, second].map(|index| quote(&row[*index]));
            let name = field.name();
            return Err(fault(
                line,
                format!("both {first} and {second} may be the {name}. Choose with --column {name}=HEADER"),
            ));
        }
        let columns = columns.into_iter().map(|(field, indices)| (field, indices[0])).collect();
        let has_spaced_quotes =
            text.split(char::from(separator)).any(|cell| cell.starts_with(' ') && cell.trim_start().starts_with('"'));
        Ok(Self { separator, line, row, columns, has_spaced_quotes })
    }

    fn cell<'a>(&self, row: &'a StringRecord, field: Field) -> Option<&'a str> {
        row.get(*self.columns.get(&field)?).filter(|cell| !cell.is_empty())
    }

    /// The attributes of the person in a row.
    fn person(&self, row: &StringRecord) -> Result<Vec<(&'static str, String)>, String> {
        if let Some(text) = row.iter().find(|text| self.has_spaced_quotes && text.starts_with('"')) {
            return Err(format!("the quote in {} may be part of the text. Remove the space before it", quote(text)));
        }
        if let Some(extra) = row.iter().skip(self.row.len()).find(|cell| !cell.is_empty()) {
            let separator = char::from(self.separator);
            return Err(format!(
                "{} is beyond the last column. Put quotes around a cell that has a {separator:?}",
                quote(extra)
            ));
        }
        let cell = |field| self.cell(row, field);
        // A quote that is not closed takes the rows after it into its cell.
        let has_rows = |text: &str| {
            text.lines().skip(1).any(|line| line.split(char::from(self.separator)).count() == self.row.len())
        };
        if row.iter().any(|text| text.ends_with(END) || has_rows(text)) {
            return Err("a cell takes in the rows after it. Check that each quote is closed".to_owned());
        }
        let name = cell(Field::Name).ok_or("it has no user name")?;
        if SUMS.contains(&name.trim_end_matches(':').to_lowercase().as_str()) {
            return Err(format!("{} looks like a sum, and not like a person. Remove the row", quote(name)));
        }
        let parts: Vec<_> = [Field::FirstName, Field::LastName].into_iter().filter_map(cell).collect();
        let time = |field: Field| cell(field).map_or(Ok(None), |text| cells::time(field, text));
        let attributes = [
            ("objectclass", Some("person".to_owned())),
            ("uid", Some(name.to_owned())),
            ("displayname", Some(one_line(cell(Field::DisplayName).unwrap_or(&parts.join(" "))))),
            ("legalname", cell(Field::LegalName).map(one_line)),
            ("accountvalidfrom", time(Field::ValidFrom)?),
            ("accountexpire", time(Field::Expire)?),
            ("disabled", cell(Field::Disabled).map(yes_or_no).transpose()?.map(|flag| flag.to_string())),
            ("uidnumber", cell(Field::GidNumber).map(cells::id).transpose()?),
            ("loginshell", cell(Field::LoginShell).map(str::to_owned)),
        ];
        let mail = items(cell(Field::Mail)).map(|address| ("mail", address.to_owned()));
        Ok(attributes.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(mail).collect())
    }
}

fn record<'a>(line: usize, dn: String, attributes: impl IntoIterator<Item = (&'a str, String)>) -> Record {
    Record { line, dn, attributes: attributes.into_iter().map(|(key, value)| (key.to_owned(), Some(value))).collect() }
}

/// A record for each row and for each group that a row names, and a note on each column that is not used.
pub(crate) fn parse(file: &[u8], mapped: &Columns) -> Result<(Vec<Record>, Vec<String>), TableError> {
    let file = to_utf8(file);
    let text = str::from_utf8(&file).map_err(|error| {
        let line = file[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        fault(line, "it is not UTF-8. Save the file as \"CSV UTF-8\"")
    })?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let header = Header::find(&text, mapped)?;
    let text = format!("{text}\n{END}");

    let mut records = vec![];
    let mut faults = vec![];
    let mut lines = HashMap::new();
    let mut groups = BTreeMap::new();
    // A report of several pages, or several files in one, repeats its header.
    let is_data = |(line, row): &(usize, StringRecord)| {
        *line > header.line
            && &row[0] != END
            && !row.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&header.row)
    };
    for (line, row) in rows(&text, header.separator).filter(is_data) {
        if records.len() >= MAX_ROWS || groups.len() >= MAX_ROWS {
            return Err(fault(line, format!("there are more than {MAX_ROWS} persons or groups. Split the file")));
        }
        let name = header.cell(&row, Field::Name).unwrap_or_default();
        let attributes =
            header.person(&row).and_then(|attributes| match lines.insert(entry_name(Kind::Person, name), line) {
                Some(earlier) => Err(format!("{} is in row {earlier} too. Keep one of them", quote(name))),
                None => Ok(attributes),
            });
        match attributes {
            Ok(attributes) => records.push(record(line, name.to_owned(), attributes)),
            Err(problem) => faults.push(format!("row {line}: {problem}")),
        }
        for (written, group) in groups_in(header.cell(&row, Field::Groups)) {
            let attributes = [("objectclass", "group".to_owned()), ("cn", group.clone())];
            let new = || (written.to_lowercase(), record(line, format!("group {group}"), attributes));
            let (first, record) = groups.entry(entry_name(Kind::Group, &group)).or_insert_with(new);
            if *first != written.to_lowercase() {
                let [written, first] = [written, first].map(quote);
                faults.push(format!(
                    "row {line}: {written} and {first} in row {} would be one group. Rename one",
                    record.line
                ));
            }
            record.attributes.push(("member".to_owned(), Some(name.to_owned())));
        }
        if faults.len() >= MAX_FAULTS {
            faults.push("The rest was not read".to_owned());
            break;
        }
    }
    if !faults.is_empty() {
        return Err(TableError(faults));
    }
    records.extend(groups.into_values().map(|(_, record)| record));
    let is_unused =
        |(index, name): &(usize, &str)| !name.is_empty() && header.columns.values().all(|used| used != index);
    let unused = header.row.iter().enumerate().filter(is_unused);
    Ok((records, unused.map(|(_, name)| format!("column {} left out; --column can map it", quote(name))).collect()))
}
