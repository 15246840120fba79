use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tosac_runtime::{Build, Cache, Compiler, Error, Key};

fn new_cache(limit_bytes: u64) -> (TempDir, Cache) {
    let root = TempDir::new().unwrap();
    let cache = Cache::open(root.path(), limit_bytes).unwrap();
    (root, cache)
}

fn files(cache: &Cache) -> Vec<PathBuf> {
    fs::read_dir(cache.folder()).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn age_all(cache: &Cache, seconds: u64) {
    for path in files(cache) {
        let file = File::open(path).unwrap();
        let modified: SystemTime = file.metadata().unwrap().modified().unwrap();
        file.set_modified(modified - Duration::from_secs(seconds)).unwrap();
    }
}

/// Loads a library, and says whether the compiler had to run.
fn compiles(cache: &Cache, flags: &[String], kernel: &str) -> Result<bool, Error> {
    let compiler = Compiler::for_host(None)?;
    let compiled = AtomicBool::new(false);
    let build = Build { compiler: &compiler, flags, prelude: "", kernels: &[kernel.to_owned()] };
    build.load(Some(cache), &|_, _| compiled.store(true, Ordering::Relaxed))?;
    Ok(compiled.into_inner())
}

const KERNEL: &str = "void nothing(void) {}";

#[test]
fn keys_depend_on_where_parts_end() {
    assert_ne!(Key::of(["ab", "c"]), Key::of(["a", "bc"]));
}

#[test]
fn a_library_is_compiled_again_only_when_its_source_or_flags_change() {
    let (_root, cache) = new_cache(1 << 20);
    assert!(compiles(&cache, &[], KERNEL).unwrap());
    assert!(!compiles(&cache, &[], KERNEL).unwrap());
    assert!(compiles(&cache, &["-O1".into()], KERNEL).unwrap());
    assert!(compiles(&cache, &[], "void other(void) {}").unwrap());
}

#[test]
fn a_damaged_entry_is_replaced() {
    let (_root, cache) = new_cache(1 << 20);
    compiles(&cache, &[], KERNEL).unwrap();
    let path = files(&cache).remove(0);
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped, &whole[..whole.len() / 2], &[]] {
        fs::write(&path, damaged).unwrap();
        assert!(compiles(&cache, &[], KERNEL).unwrap());
        assert!(!compiles(&cache, &[], KERNEL).unwrap());
    }
}

#[test]
fn a_cache_that_takes_no_writes_only_costs_time() {
    let (_root, cache) = new_cache(1 << 20);
    // Permissions do not stop root, but a missing folder stops everyone.
    fs::remove_dir(cache.folder()).unwrap();
    assert!(compiles(&cache, &[], KERNEL).unwrap());
    assert!(compiles(&cache, &[], KERNEL).unwrap());
}

#[test]
fn the_least_recently_used_entry_goes_first() {
    let (_root, cache) = new_cache(2500);
    let [first, second, third] = ["1", "2", "3"].map(|name| Key::of([name]));
    for key in [first, second] {
        cache.put(key, &[&[7; 1000]]);
        age_all(&cache, 10);
    }
    cache.get(first).unwrap();
    cache.put(third, &[&[7; 1000]]);
    assert_eq!([first, second, third].map(|key| cache.get(key).is_some()), [true, false, true]);
}

#[test]
fn a_killed_writers_file_is_removed_once_it_is_old() {
    let (_root, cache) = new_cache(1 << 20);
    let partial = cache.folder().join("partial-killed");
    fs::write(&partial, "half").unwrap();
    cache.put(Key::of(["1"]), &[b"one"]);
    assert!(partial.exists());
    age_all(&cache, 7200);
    cache.put(Key::of(["2"]), &[b"two"]);
    assert!(!partial.exists());
}

#[test]
fn concurrent_writers_never_show_half_an_entry() {
    let (_root, cache) = new_cache(1 << 30);
    let key = Key::of(["shared"]);
    std::thread::scope(|scope| {
        for value in 0..4 {
            let cache = &cache;
            scope.spawn(move || {
                for _ in 0..20 {
                    cache.put(key, &[&[value; 50_000], &[value; 50_000]]);
                    let entry = cache.get(key).unwrap();
                    assert_eq!(entry, [entry[0]; 100_000]);
                }
            });
        }
    });
}

#[test]
fn a_folder_that_others_can_write_is_not_trusted() {
    let (root, cache) = new_cache(1 << 20);
    assert_eq!(fs::metadata(cache.folder()).unwrap().permissions().mode() & 0o777, 0o700);
    fs::set_permissions(cache.folder(), Permissions::from_mode(0o777)).unwrap();
    assert!(Cache::open(root.path(), 1 << 20).unwrap_err().contains("this user alone"));
}

#[test]
fn a_compilers_complaint_reaches_the_user() {
    let (_root, cache) = new_cache(1 << 20);
    let error = compiles(&cache, &[], "#error planted").unwrap_err();
    assert!(error.to_string().contains("planted"), "{error}");
    assert_eq!(files(&cache), Vec::<PathBuf>::new());
}
