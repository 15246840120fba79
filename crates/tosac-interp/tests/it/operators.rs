//! What the IR defines beyond TOSA. The official conformance tests cover the rest.

use tosac_interp::{Interpreter, evaluate};
use tosac_ir::{Graph, Module, Tensor};

fn run(text: &str) -> tosac_ir::Result<Vec<Tensor>> {
    Interpreter::new(text.parse::<Module>()?)?.run(&[])
}

#[track_caller]
fn check(rows: &[(&str, &str)]) {
    for (statement, expected) in rows {
        let results = run(&format!("graph() {{ %r = {statement} return %r }}")).unwrap();
        assert_eq!(results, [expected.parse().unwrap()], "{statement}");
    }
}

#[test]
fn integers_wrap_and_division_is_total() {
    check(&[
        ("sub u8[2](0, 5), u8[1](1)", "u8[2](255, 4)"),
        ("mul u16[1](65535), u16[1](65535), i8[1](0)", "i32[1](-131071)"),
        ("mul i32[2](-2147483648, -3), i32[2](-2147483648, 1), i8[1](63)", "i32[2](1, 0)"),
        ("intdiv i32[3](7, -7, -2147483648), i32[3](0, 2, -1)", "i32[3](0, -3, -2147483648)"),
        ("intdiv u32[1](4294967295), u32[1](2)", "u32[1](2147483647)"),
        ("abs i8[1](-128)", "i8[1](-128)"),
        ("negate i16[1](-32768), i16[1](0), i16[1](0)", "i16[1](32767)"),
        ("negate u32[1](1), u32[1](0), u32[1](0)", "u32[1](4294967295)"),
        ("clz i48[3](0, 1, -1)", "i48[3](48, 47, 0)"),
    ]);
}

#[test]
fn shifts_by_the_width_or_more_are_defined() {
    check(&[
        ("logical_left_shift i8[3](1), i8[3](7, 8, -1)", "i8[3](-128, 0, 0)"),
        ("logical_right_shift i16[2](-1), i16[2](15, 16)", "i16[2](1, 0)"),
        ("arithmetic_right_shift i32[3](-9, -9, 9), i32[3](32, -1, 99)", "i32[3](-1, -1, 0)"),
        ("arithmetic_right_shift i32[2](-9), i32[2](1, 40) {round = true}", "i32[2](-4, 0)"),
        ("arithmetic_right_shift u8[3](200), u8[3](1, 8, 9) {round = true}", "u8[3](100, 1, 0)"),
    ]);
}

#[test]
fn floats_are_rounded_once() {
    check(&[
        ("cast f32[6](0.5, 1.5, -2.5, NaN, inf, -1e30) {to = i8}", "i8[6](0, 2, -2, 0, 127, -128)"),
        ("cast f32[2](-1, 5e9) {to = u32}", "u32[2](0, 4294967295)"),
        // 2^60 + 2^36 + 1 is just above a tie of f32, by less than f64 can hold.
        ("cast i64[1](1152921573326323713) {to = f32}", "f32[1](1152921642045800448)"),
        ("fma f32[1](16777215), f32[1](16777215), f32[1](-281474943156224)", "f32[1](1)"),
        ("round_even f32[3](2.5, 3.5, -0.5)", "f32[3](2, 4, -0.0)"),
    ]);
}

#[test]
fn indices_are_clamped_and_the_last_write_stays() {
    check(&[
        ("gather i8[1,3,1](1, 2, 3), i64[1,3](-5, 1, 9)", "i8[1,3,1](1, 2, 3)"),
        ("scatter i8[1,3,1](0), i32[1,3](7, 2, -1), i8[1,3,1](4, 5, 6)", "i8[1,3,1](6, 0, 5)"),
        ("lookup f32[2](0.5, 7), u32[2](0, 4294967295)", "f32[2](0.5, 7)"),
    ]);
}

#[test]
fn empty_tensors_give_identities() {
    check(&[
        ("reduce_max i8[2,0]() {axis = 1}", "i8[2,1](-128)"),
        ("reduce_product f32[0]() {axis = 0}", "f32[1](1)"),
        ("pad i8[0](), shape[2](1, 1), i8[1](4)", "i8[2](4)"),
        ("matmul f32[1,2,0](), f32[1,0,1](), f32[1](0), f32[1](0) {acc_type = f32}", "f32[1,2,1](0)"),
    ]);
}

#[test]
fn a_failed_assertion_stops_the_run() {
    let error = run(r#"graph() { assert bool[2](1, 0) {message = "too long"} return }"#).unwrap_err();
    assert_eq!(error.to_string(), "too long");
}

#[test]
fn state_lasts_until_a_reset_and_inputs_are_checked() {
    let text = r#"variable "sum" i32[](10) graph(%x: i32[]) {
        %old = variable_read {variable = 0, ty = i32[]}
        %new = add %old, %x
        variable_write %new {variable = 0}
        return %old
    }"#;
    let mut interpreter = Interpreter::new(text.parse::<Module>().unwrap()).unwrap();
    let step =
        |interpreter: &mut Interpreter| interpreter.run(&["i32[](1)".parse().unwrap()]).unwrap()[0].ints();
    assert_eq!([step(&mut interpreter), step(&mut interpreter)], [[10], [11]]);
    interpreter.reset();
    assert_eq!(step(&mut interpreter), [10]);
    let error = interpreter.run(&["i8[](1)".parse().unwrap()]).unwrap_err();
    assert_eq!(error.to_string(), "input \"input0\" is i8[]; expected i32[]");
}

#[test]
fn folding_gives_up_on_an_endless_loop() {
    let text = "graph() { while_loop {cond_graph = graph() { return bool[](1) }, body_graph = graph() { return }} return }";
    let graph: Graph = text.parse().unwrap();
    assert!(evaluate(&graph.nodes()[0].op, &[]).unwrap_err().to_string().contains("still running"));
}
