use tosac_track::store::{Measurement, Run, Store, for_each_run};

fn run(commit: &str, samples: &[f64]) -> Run {
    Run {
        commit: commit.into(),
        results: vec![Measurement::timed("add", samples.to_vec())],
        ..Run::default()
    }
}

fn stored(store: &Store) -> Vec<Run> {
    let mut runs = Vec::new();
    for_each_run(store.db(), |_, run| {
        runs.push(run);
        Ok(())
    })
    .unwrap();
    runs
}

#[test]
fn recording_again_adds_only_new_samples() {
    let mut store = Store::in_memory().unwrap();
    let first = [run("a", &[0.1 + 0.2, 2.0])];
    assert_eq!(store.record(&first).unwrap().new_results, 1);
    assert_eq!(store.record(&first).unwrap().known_results, 1);
    let grown = [run("a", &[0.1 + 0.2, 2.0, 2.0])];
    assert_eq!(store.record(&grown).unwrap().updated_results, 1);
    assert_eq!(stored(&store), grown);
}

#[test]
fn one_bad_result_stores_nothing() {
    let mut store = Store::in_memory().unwrap();
    assert!(store.record(&[run("a", &[1.0]), run("b", &[f64::NAN])]).is_err());
    assert_eq!(stored(&store), []);
}

#[test]
fn concurrent_writers_to_a_new_file_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("lab.db");
    std::thread::scope(|scope| {
        for writer in 0..8 {
            scope.spawn(move || {
                Store::open(path).unwrap().record(&[run(&writer.to_string(), &[1.0])]).unwrap()
            });
        }
    });
    assert_eq!(stored(&Store::open(path).unwrap()).len(), 8);
}

#[test]
fn another_programs_database_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("other.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(format!("{:#}", Store::open(&path).err().unwrap()).contains("another program"));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}
