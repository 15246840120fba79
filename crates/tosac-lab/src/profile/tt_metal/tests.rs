use super::*;

const HEADER: &str = "OP CODE,OP TYPE,GLOBAL CALL COUNT,DEVICE ID,HOST START TS,OP TO OP LATENCY [ns],\
    DEVICE KERNEL DURATION [ns],CORE COUNT,METAL TRACE REPLAY SESSION ID\n";

fn profile_of(texts: &[&str], options: &Options) -> Result<Profile> {
    let folder = tempfile::tempdir()?;
    let paths: Vec<PathBuf> =
        (0..texts.len()).map(|index| folder.path().join(format!("{index}.csv"))).collect();
    for (path, text) in paths.iter().zip(texts) {
        std::fs::write(path, text)?;
    }
    read(&paths, options)
}

fn durations(rows: &str, options: &Options) -> Vec<f64> {
    let profile = profile_of(&[&format!("{HEADER}{rows}")], options).unwrap();
    profile.ops.iter().map(|op| op.duration_ns).collect()
}

fn between(start: &str, end: &str) -> Options {
    Options { start_signpost: Some(start.into()), end_signpost: Some(end.into()), ..Options::default() }
}

#[test]
fn devices_merge_by_the_slowest_and_collectives_by_the_mean() {
    let rows = "Matmul,tt_dnn_device,1,0,10,0,100,8,\nMatmul,tt_dnn_device,2,1,11,0,140,8,\n\
                Move,tt_dnn_device,3,1,12,0,7,8,\n\
                AllGatherAsync,tt_dnn_device,4,0,13,0,50,8,\nAllGatherAsync,tt_dnn_device,5,1,14,0,30,8,\n";
    assert_eq!(durations(rows, &Options::default()), [140.0, 7.0, 40.0]);
    assert_eq!(durations(rows, &Options { separate_devices: true, ..Options::default() }).len(), 5);
    assert_eq!(durations(rows, &Options { ids: Some(4..=5), ..Options::default() }), [7.0, 40.0]);
}

#[test]
fn the_reports_of_two_hosts_are_two_devices() {
    let hosts = [100, 130].map(|time| format!("{HEADER}Matmul,tt_dnn_device,1,0,10,0,{time},8,\n"));
    let profile = profile_of(&[&hosts[0], &hosts[1]], &Options::default()).unwrap();
    assert_eq!((profile.total_ns, profile.all_devices_ns), (130.0, Some(230.0)));
    assert_eq!(profile.uneven()[0].1.slowest.as_deref(), Some("device 1"));
}

#[test]
fn replayed_operators_stay_between_their_signposts() {
    let rows = "Add,tt_dnn_device,1,0,10,0,5,8,\nstep,signpost,,,20,,,,\n\
                Add,tt_dnn_device,1,0,10,0,6,8,1\nstep,signpost,,,30,,,,\nAdd,tt_dnn_device,1,0,10,0,7,8,2\n";
    assert_eq!(durations(rows, &between("step", "step")), [6.0]);
}

#[test]
fn untrusted_durations_and_added_totals_are_left_out_with_a_note() {
    let rows = "A,tt_dnn_device,1,0,1,0,,8,\nB,tt_dnn_device,2,0,2,0,-4,8,\n\
                C,tt_dnn_device,3,0,3,-9000000,9000100,8,\nD,tt_dnn_device,4,0,4,-20,12,8,\nTotal,,,,,,9000108,,\n";
    let profile = profile_of(&[&format!("{HEADER}{rows}")], &Options::default()).unwrap();
    assert_eq!(profile.total_ns, 12.0);
    let notes = profile.notes.join("\n");
    assert!(notes.contains("usable duration are left out: 3") && notes.contains("from line 6"), "{notes}");
}

#[test]
fn faults_are_named() {
    let error = |text: &str, options| format!("{:#}", profile_of(&[text], &options).unwrap_err());
    let row = |cells: &str| error(&format!("{HEADER}{cells}"), Options::default());
    assert!(error("OP CODE,OP TYPE\nA,signpost\n", Options::default()).contains(DURATION));
    assert!(row("A,tt_dnn_device,1,0,1,0,fast,8,\n").contains("line 2"));
    assert!(row("A,tt_dnn_device,1,0,1,0,12").contains("cut short"));
    assert!(row("A,tt_dnn_device,1,0,1,0,12,8,,9\n").contains("past the last column"));
    assert!(error(&format!("{HEADER}warm,signpost,,,1,,,,\n"), between("cold", "x")).contains("[\"warm\"]"));
}

/// At 500 MHz, core 2,1 runs from 20 to 320 ns and core 1,1 from 0 to 100 ns.
const LOG: &str = "ARCH: wormhole_b0, CHIP_FREQ[MHz]: 500\n\
    PCIe slot, core_x, core_y, RISC processor type, time[cycles since reset], run host ID,  zone name, type\n\
    0,2,1,TRISC_1,1160,1024,TRISC-KERNEL,ZONE_END\n0,2,1,TRISC_1,1030,1024,TRISC-KERNEL,ZONE_START\n\
    0,2,1,BRISC,1010,1024,BRISC-KERNEL,ZONE_START\n0,2,1,BRISC,1100,1024,BRISC-KERNEL,ZONE_END\n\
    0,1,1,BRISC,900,1024,BRISC-FW,ZONE_START\n0,1,1,BRISC,9000,1024,BRISC-FW,ZONE_END\n\
    0,1,1,BRISC,1020,1024,,TS_DATA\n\
    0,1,1,BRISC,1000,1024,BRISC-KERNEL,ZONE_START\n0,1,1,BRISC,1050,1024,BRISC-KERNEL,ZONE_END\n";

#[test]
fn the_device_log_names_the_slow_core_with_a_report_or_alone() {
    let report = format!("{HEADER}Matmul,tt_dnn_device,1024,0,10,0,320,2,\n");
    for files in [&[report.as_str(), LOG][..], &[LOG]] {
        let profile = profile_of(files, &Options::default()).unwrap();
        let cores = profile.ops[0].cores.as_ref().unwrap();
        assert_eq!((profile.total_ns, cores.min_ns, cores.max_ns), (320.0, 100.0, 300.0));
        assert_eq!(cores.slowest.as_deref(), Some("core 2,1"));
        assert_eq!(
            profile.ops[0].slices[1],
            crate::profile::Slice { lane: 1, offset_ns: 20.0, duration_ns: 300.0, tiles: None }
        );
    }
}
