use std::sync::Arc;

use tosac_codegen::plan::Address::{Arena, Constant, Input, Output};
use tosac_codegen::plan::{Address, Call, Plan, Step};
use tosac_runtime::{Build, Compiler, Executable, Executor};

const PRELUDE: &str = "#include <stdint.h>
#define KERNEL(name) void name(void *const *arguments, void *scratch, int32_t begin, int32_t end)
#define AT(n) ((uint8_t *)arguments[n])[i]
#define EACH for (int32_t i = begin; i < end; i++)";

/// Each works on bytes, one to a task. The sum passes through the scratch.
const KERNELS: [(&str, &str); 3] = [
    ("copy", "EACH AT(1) = AT(0);"),
    ("add", "volatile uint8_t *sum = scratch; EACH { *sum = AT(0); *sum += AT(1); AT(2) = *sum; }"),
    ("less", "EACH AT(2) = AT(0) < AT(1);"),
];
const COPY: usize = 0;
const ADD: usize = 1;
const LESS: usize = 2;
const SECOND: u64 = 1_000_000_000;

fn call(kernel: usize, arguments: &[Address], tasks: usize, estimated_ns: u64) -> Step {
    Step::Call(Call {
        kernel,
        arguments: arguments.to_vec(),
        tasks,
        estimated_ns,
        layer: kernel,
        dispatch: None,
    })
}

fn scalar(kernel: usize, arguments: &[Address]) -> Step {
    call(kernel, arguments, 1, 1)
}

/// A model with one input and one output of `bytes` bytes. Constant `n` is the byte `n`.
fn executable(steps: Vec<Step>, reset: Vec<Step>, bytes: usize) -> Arc<Executable> {
    // The padding makes the build use several units.
    let source = |(name, body)| format!("KERNEL({name}) {{ {body} }}{}", " ".repeat(20_000));
    let compiler = Compiler::for_host(None).unwrap();
    let build = Build { compiler: &compiler, flags: &[], prelude: PRELUDE, kernels: &KERNELS.map(source) };
    let library = build.load(None, &|_, _| {}).unwrap();
    let kernels = KERNELS.iter().map(|(name, _)| name.to_string()).collect();
    let plan = Plan {
        steps,
        reset,
        kernels,
        arena_bytes: 1 << 19,
        scratch_bytes: 1,
        alignment: 64,
        ..Plan::default()
    };
    let constants: Vec<u8> = (0..=255).collect();
    Arc::new(
        Executable::new(
            library,
            plan,
            tosac_codegen::Constants::copied(constants.to_vec()).unwrap(),
            vec![bytes],
            vec![bytes],
        )
        .unwrap(),
    )
}

fn run(executor: &mut Executor, input: &[u8]) -> Vec<u8> {
    let mut output = vec![0; input.len()];
    executor.run(&[input], &mut [&mut output]).unwrap();
    output
}

/// Triples its input in two calls.
fn triple(tasks: usize, estimated_ns: u64) -> Arc<Executable> {
    let double = call(ADD, &[Input(0), Input(0), Arena(0)], tasks, estimated_ns);
    executable(vec![double, call(ADD, &[Arena(0), Input(0), Output(0)], tasks, estimated_ns)], vec![], tasks)
}

#[test]
fn every_thread_count_gives_the_same_bytes() {
    let executable = triple(1009, SECOND);
    for threads in [1, 2, 3, 7] {
        let mut executor = Executor::new(Arc::clone(&executable), threads).unwrap();
        for round in 0..200 {
            let input: Vec<u8> = (0..1009).map(|position| (position + round) as u8).collect();
            let tripled: Vec<u8> = input.iter().map(|value| value.wrapping_mul(3)).collect();
            assert_eq!(run(&mut executor, &input), tripled);
        }
    }
}

#[test]
fn state_lasts_until_a_reset_and_belongs_to_one_instance() {
    let steps = vec![scalar(ADD, &[Arena(0), Input(0), Arena(0)]), scalar(COPY, &[Arena(0), Output(0)])];
    let executable = executable(steps, vec![scalar(COPY, &[Constant(10), Arena(0)])], 1);
    let [mut first, mut second] = [(); 2].map(|()| Executor::new(Arc::clone(&executable), 1).unwrap());
    assert_eq!([run(&mut first, &[1]), run(&mut first, &[2]), run(&mut second, &[5])], [[11], [13], [15]]);
    first.reset().unwrap();
    assert_eq!(run(&mut first, &[1]), [11]);
}

#[test]
fn branches_loops_and_assertions_follow_their_conditions() {
    // Counts up to the input, by ones below 3 and by tens from there.
    let step = |size| vec![scalar(ADD, &[Output(0), Constant(size), Output(0)])];
    let body = vec![
        scalar(LESS, &[Output(0), Constant(3), Arena(1)]),
        Step::If { condition: Arena(1), then: step(1), otherwise: step(10) },
    ];
    let steps = vec![
        Step::Assert { condition: Input(0), message: "the limit is 0".into() },
        scalar(COPY, &[Constant(0), Output(0)]),
        Step::While { test: vec![scalar(LESS, &[Output(0), Input(0), Arena(0)])], condition: Arena(0), body },
    ];
    let mut executor = Executor::new(executable(steps, vec![], 1), 1).unwrap();
    assert_eq!(executor.run(&[&[0]], &mut [&mut [0]]).unwrap_err().to_string(), "the limit is 0");
    assert_eq!([2, 3, 4, 20].map(|limit| run(&mut executor, &[limit])[0]), [2, 3, 13, 23]);
}

#[test]
fn a_profile_shows_that_only_long_calls_are_shared() {
    for (estimated_ns, expected) in
        [(100, vec![(0, 7)]), (10_000, vec![(0, 4), (4, 7)]), (200_000, vec![(0, 2), (2, 4), (4, 6), (6, 7)])]
    {
        let mut executor = Executor::new(triple(7, estimated_ns), 2).unwrap();
        let profile = executor.profile(&[&[1; 7]], &mut [&mut [0; 7]]).unwrap();
        assert_eq!(profile.calls.len(), 2);
        for call in &profile.calls {
            let ranges: Vec<_> = call.spans.iter().map(|span| (span.tasks.start, span.tasks.end)).collect();
            assert_eq!(ranges, expected);
            assert!(
                call.spans.iter().all(|span| call.start_ns <= span.start_ns && span.end_ns <= call.end_ns)
            );
        }
    }
}

#[test]
#[should_panic(expected = "wrong inputs")]
fn a_short_buffer_never_reaches_a_kernel() {
    let _ = Executor::new(triple(8, 1), 1).unwrap().run(&[&[0; 7]], &mut [&mut [0; 8]]);
}

#[test]
#[allow(unsafe_code)]
fn threads_work_again_after_a_fork() {
    let mut executor = Executor::new(triple(64, SECOND), 2).unwrap();
    assert_eq!(run(&mut executor, &[1; 64]), [3; 64]);
    // SAFETY: the child runs the executor and leaves without returning to the test harness.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            let right = run(&mut executor, &[2; 64]) == [6; 64];
            drop(executor);
            libc::_exit(if right { 0 } else { 1 });
        }
        let mut status = -1;
        libc::waitpid(child, &raw mut status, 0);
        status
    };
    assert_eq!(status, 0);
}
