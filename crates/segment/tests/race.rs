//! A writer at full speed, against readers in other processes. `SEGMENT_READS` makes it longer.
#![cfg(test)]

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use cvmtune_model::{Name, Setting};
use cvmtune_segment::{Contents, DecodeError, ReadError, Snapshot, Writer, read};

const NAME: &str = "no_read_is_torn";
const READERS: u64 = 2;

/// Every value follows from the sequence number, so a mix of two writes shows.
fn contents(sequence: u64) -> Contents {
    let mut contents = Snapshot::decode(include_bytes!("../samples/v1.segment"))
        .unwrap()
        .contents;
    let factor = 1.0 + (sequence % 1009) as f64 / 1009.0;
    for name in Name::ALL {
        contents.parameters[name].value *= factor;
    }
    let unit = |setting: Setting| (setting, setting.range().end() / factor);
    contents.units = Setting::ALL.into_iter().map(unit).collect();
    contents.measured_at_unix_seconds = Some(sequence as i64);
    contents
}

fn read_many(path: &Path, reads: u64) {
    let (mut whole, mut changes, mut refused, mut last) = (0, 0, 0, 0);
    while whole < reads || changes < 10 {
        match read(path) {
            Ok(snapshot) => {
                assert_eq!(snapshot.contents, contents(snapshot.sequence));
                assert!(snapshot.sequence >= last);
                changes += u64::from(snapshot.sequence != last);
                (whole, last) = (whole + 1, snapshot.sequence);
            }
            Err(ReadError::Invalid(DecodeError::Checksum)) => refused += 1,
            Err(other) => panic!("{other}"),
        }
    }
    eprintln!(
        "{whole} whole reads of {changes} writes; {refused} more were refused for their checksum"
    );
}

#[test]
fn no_read_is_torn() {
    let reads: u64 = env::var("SEGMENT_READS").map_or(200_000, |text| text.parse().unwrap());
    if let Some(path) = env::var_os("READERS_SEGMENT") {
        return read_many(path.as_ref(), reads / READERS);
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("parameters");
    let mut writer = Writer::lock(&path).unwrap();
    writer.publish(&contents(1)).unwrap();
    let mut reader = Command::new(env::current_exe().unwrap());
    reader
        .args(["--exact", NAME, "--nocapture"])
        .env("READERS_SEGMENT", &path)
        .stdout(Stdio::null());
    let mut readers: Vec<_> = (0..READERS).map(|_| reader.spawn().unwrap()).collect();
    for sequence in 2.. {
        writer.publish(&contents(sequence)).unwrap();
        if sequence % 1000 == 0
            && readers
                .iter_mut()
                .all(|reader| reader.try_wait().unwrap().is_some())
        {
            break;
        }
    }
    assert!(
        readers
            .iter_mut()
            .all(|reader| reader.wait().unwrap().success())
    );
}
