use tosac_track::import::{Options, read_bytes};

/// A line for each run: its date and commit, and each result with its unit and samples or failure.
fn read(text: &str) -> String {
    let batch = match read_bytes("in", text.as_bytes(), &Options::default()) {
        Ok(batch) => batch,
        Err(error) => return format!("{error:#}"),
    };
    let line = |run: &tosac_track::store::Run| {
        let results = run.results.iter().map(|result| match &result.failure {
            Some(failure) => format!(" {}: {failure};", result.benchmark),
            None => format!(" {} {:?} {};", result.benchmark, result.samples, result.unit),
        });
        let date = if run.key.is_some() { "-".to_owned() } else { run.date.strftime("%F").to_string() };
        format!("{date} {}{}", run.commit, results.collect::<String>())
    };
    batch.runs.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[test]
fn long_wide_and_by_day_tables_agree() {
    let expected =
        "2026-01-02 a add [1500.0] ns; max [2000.0] ns;\n2026-01-13 b add [1100.0] ns; max: FAILED;";
    for text in [
        "date,commit,benchmark,value,unit\n2026-01-02,a,add,1.5,us\n2026-01-02,a,max,2000,ns\n\
         2026-01-13,b,add,1.1,us\n2026-01-13,b,max,FAILED,us\n",
        "Nightly results\n\nOp;Time (µs);SHA;Date\nadd;1,1;b;13.01.2026\nmax;FAILED;b;13.01.2026\n\
         add;1,5;a;02.01.2026\nmax;2;a;02.01.2026\n",
        "date\ttime\tcommit\tname\tduration\n1/2/26\t2:00 AM\ta\tadd\t1.5 us\n1/2/26\t2:05 AM\ta\tmax\t2us\n\
         1/13/26\t2:00 AM\tb\tadd\t1,100 ns\n1/13/26\t2:04 AM\tb\tmax\tFAILED\n",
        "date,commit,run,who,add (us),max [ms]\n2 Jan 2026,a,1,me,1.5,0.002\n13 Jan 2026,b,2,me,1.1,FAILED\n",
        "```\ndate,commit,add,max（ms）\n,,(us),\n2026-01-02,a,1.5,0.002\n2026-01-13,b,1.1,FAILED\nTotal,,2.6,\n```\n",
        "benchmark,unit,2026-01-13 (b),2026-01-02 (a)\nadd,ns,1100,1500\nmax,ns,FAILED,2000\n",
    ] {
        assert_eq!(read(text), expected, "{text}");
    }
}

#[test]
fn repeated_rows_are_samples_and_commits_need_no_dates() {
    assert_eq!(read("commit,benchmark,value\nb,x,3\na,x,1\nb,x,4\n"), "- b x [3.0, 4.0] ;\n- a x [1.0] ;");
}

#[test]
fn the_column_with_a_unit_is_the_figure() {
    assert_eq!(
        read("op,size,rate (TOPS)\na,1,30\na,2,40\n"),
        "-  a/size=1 [30.0] TOPS; a/size=2 [40.0] TOPS;"
    );
}

#[test]
fn bad_input_names_its_place() {
    for (text, message) in [
        ("date,benchmark,value\n2026-01-01,a,1\nsoon,a,2\n", r#"in, line 3: "soon" is not a date"#),
        ("date,benchmark,value\n01/02/2026,a,1\n", "pass --date-order"),
        (
            "date,benchmark,value\n2026-01-01,a,1,5\n",
            "line 2, column \"4\": \"5\" lies beyond the last heading",
        ),
        ("date,a\n2026-01-01,1\n2026-01-02,1o\n", r#"line 3, column "a": "1o" is not a number"#),
        ("date,benchmark,size,count\n2026-01-01,a,1,2\n", r#"has no column "value""#),
        ("date,benchmark,value\n", "has no rows"),
        (r#"{"results": [{"command": "ls", "times": [1, "x"]}]}"#, ".results[0].times[1] should be a number"),
        (r#"{"context": {}, "benchmarks": ["#, "not valid JSON"),
        (r#"{"format": "tosac-track", "version": 3, "runs": []}"#, "version 3"),
        (r#"{"a": 1}"#, "not that of tosac"),
    ] {
        assert!(read(text).contains(message), "{text} gave: {}", read(text));
    }
}

#[test]
fn both_versions_of_benchers_format() {
    let expected = "-  sum [88.0] ns; sum throughput [5.5] ops/s;";
    assert_eq!(
        read(r#"{"sum": {"latency": {"value": 88, "lower_value": 87}, "throughput": {"value": 5.5}}}"#),
        expected
    );
    assert_eq!(
        read(r#"{"sum": [{"measures": {"latency": {"value": 88}, "throughput": {"value": 5.5}}}]}"#),
        expected
    );
    let variant =
        r#"{"sum": [{"parameters": {"size": 64}, "measures": {"latency": {"value": 9, "p99": 12}}}]}"#;
    assert_eq!(read(variant), "-  sum/size=64 p99 [12.0] ns; sum/size=64 [9.0] ns;");
}

#[test]
fn criterions_and_libtests_console_text() {
    let text = "\x1b[32mfib 20\x1b[0m   time:   [26.0 µs \x1b[1m26.2 µs\x1b[0m 26.5 µs]\n\
        change:\n   time:   [-1.0% +0.1% +2.0%] (p = 0.9 > 0.05)\na/rather/long/name\n    time:   [1 ms 2 ms 3 ms]\n\
        test sort ... bench:       1,234 ns/iter (+/- 5)\n";
    assert_eq!(read(text), "-  fib 20 [26200.0] ns; a/rather/long/name [2000000.0] ns; sort [1234.0] ns;");
}

#[test]
fn a_statistic_that_is_not_a_number_does_not_spoil_the_file() {
    let text = r#"{"context": {}, "benchmarks": [{"name": "NaN\"", "real_time": 2},
        {"name": "x_cv", "aggregate_name": "cv", "real_time": NaN}]}"#;
    assert_eq!(read(text), "-  NaN\" [2.0] ns;");
}
