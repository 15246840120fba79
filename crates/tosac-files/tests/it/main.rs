#![cfg(unix)]

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};

#[test]
fn a_failure_midway_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    tosac_files::write(&path, "old").unwrap();
    let failed = tosac_files::write_with(&path, |file| {
        file.write_all(&[0; 1 << 20])?;
        assert_eq!(fs::read(&path)?, b"old");
        Err(io::Error::other("stop"))
    });
    assert!(failed.is_err());
    let nowhere = folder.path().join("missing/file");
    assert_eq!(tosac_files::write_together([(&path, "new"), (&nowhere, "new")]).unwrap_err().0, &nowhere);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn links_and_permissions_stay() {
    let folder = tempfile::tempdir().unwrap();
    let [link, file, plain] = ["link", "file", "plain"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    symlink("file", &link).unwrap();
    tosac_files::write(&link, "first").unwrap();
    fs::write(&plain, "").unwrap();
    assert_eq!(mode(&file), mode(&plain));

    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    tosac_files::write(&link, "second").unwrap();
    assert!(link.is_symlink());
    assert_eq!((fs::read_to_string(&file).unwrap().as_str(), mode(&file)), ("second", 0o640));
}

#[test]
fn open_files_and_pipes_are_written_directly() {
    let (mut reader, writer) = io::pipe().unwrap();
    tosac_files::write(format!("/dev/fd/{}", writer.as_raw_fd()), "piped").unwrap();
    drop(writer);
    assert_eq!(io::read_to_string(&mut reader).unwrap(), "piped");

    let redirected = tempfile::NamedTempFile::new().unwrap();
    let (mut held, mut text) = (File::open(&redirected).unwrap(), String::new());
    tosac_files::write(format!("/dev/fd/{}", redirected.as_raw_fd()), "seen").unwrap();
    held.read_to_string(&mut text).unwrap();
    assert_eq!(text, "seen");
}

#[test]
fn reads_stop_at_their_limit() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"1234").unwrap();
    assert_eq!(tosac_files::read(&file, 4).unwrap(), b"1234");
    assert_eq!(tosac_files::read(&file, 3).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    assert_eq!(tosac_files::read("/dev/zero", 3).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
}
