//! One small operator for each rule, with the result or the message beside it.

use tosac_ir::{Graph, Module};

/// The result types of a statement whose operands are written as tensors, or the error.
fn infer(statement: &str) -> String {
    match format!("graph() {{ %r = {statement} return %r }}").parse::<Graph>() {
        Ok(graph) => graph.ty(graph.outputs()[0]).to_string(),
        Err(error) => error.to_string(),
    }
}

#[track_caller]
fn check(rows: &[(&str, &str)]) {
    for (statement, expected) in rows {
        let found = infer(statement);
        assert!(found.ends_with(expected), "{statement}\n   found: {found}\nexpected: {expected}");
    }
}

#[test]
fn an_error_names_the_operator_and_its_operands() {
    let expected = "line 1: add(i32[2,3], i32[2,4]): extents 3 and 4 of axis 1 do not broadcast";
    assert_eq!(infer("add i32[2,3](0), i32[2,4](0)"), expected);
}

#[test]
fn elementwise() {
    check(&[
        ("add u8[2,1](0), u8[1,3](0)", "u8[2,3]"),
        ("add u8[0,1](), u8[1,3](0)", "u8[0,3]"),
        ("add i32[2](0), i32[1,2](0)", "ranks 1 and 2 differ"),
        ("add i32[2](0), i8[2](0)", "input2 is i8; expected i32"),
        ("add i32[2](0)", "has 1 operands; expected 2 (input1, input2)"),
        ("exp i32[2](0)", "input1 is i32; expected a float type"),
        ("select bool[1](0), f16[2](0), f16[1](0)", "f16[2]"),
        ("greater bool[1](0), bool[1](0)", "input1 is bool; expected an integer or float type"),
        ("mul u16[2](0), u16[2](0), i8[1](0)", "i32[2]"),
        ("mul i16[2](0), i16[2](0), i8[1](3)", "shift holds 3; expected 0 to 0"),
        ("clamp i8[2](0) {min = 3, max = 2}", "max 2 is below min 3"),
        ("clamp i8[2](0) {min = 0, max = 200}", "the bounds 0 and 200 do not both fit i8"),
        ("clamp f32[2](0) {min = NaN, max = 1.0}", "neither may be NaN"),
        ("negate f32[2](0), f32[1](1), f32[1](0)", "input1_zp is 1.0; for f32 it must be 0"),
        ("table i16[2](0), i16[513](0)", "i32[2]"),
        ("table u8[2](0), f32[255](0)", "table is f32[255]; expected f32[256]"),
        ("lookup f32[0](), i32[2](0)", "the table is empty"),
        ("bitcast f32[2](0) {to = i16}", "f32 has 32 bits, but i16 has 16"),
        ("cast i32[2](0) {to = shape}", "shapes come from const_shape alone"),
    ]);
}

#[test]
fn rescale() {
    let with = |parameters: &str, flags: &str| {
        format!(
            "rescale i32[2,3](0), {parameters}, i32[1](0), u8[1](0) {{to = u8, rounding = double{flags}}}"
        )
    };
    check(&[
        (&with("i32[3](1), i8[3](9)", ", scale32 = true, per_channel = true"), "u8[2,3]"),
        (&with("i32[2](1), i8[2](9)", ", scale32 = true, per_channel = true"), "is i32[2]; expected i32[3]"),
        (&with("i32[1](1), i8[1](63)", ", scale32 = true"), "shift holds 63; expected 0 to 62"),
        (&with("i16[1](1), i8[1](9)", ""), "double rounding needs scale32"),
    ]);
}

#[test]
fn windows() {
    let conv = |weight: &str, bias: &str, stride: &str| {
        format!(
            "conv2d u8[1,8,7,3](0), i8[{weight}](0), i32[{bias}](0), u8[1](0), i8[1](0)
                {{pad = [1, 0, 0, 0], stride = [{stride}], dilation = [2, 1], acc_type = i32}}"
        )
    };
    let pool =
        |pad: &str| format!("max_pool2d i8[1,4,4,1](0) {{kernel = [2, 2], stride = [1, 1], pad = [{pad}]}}");
    let transposed = |pad: &str| {
        format!(
            "transpose_conv2d f32[1,3,3,1](0), f32[2,3,3,1](0), f32[1](0), f32[1](0), f32[1](0)
                {{out_pad = [{pad}], stride = [2, 2], acc_type = f32}}"
        )
    };
    check(&[
        (&conv("5,3,2,3", "5", "2, 2"), "i32[1,3,3,5]"),
        (&conv("5,3,2,4", "5", "2, 2"), "the input has 3 channels, but the weights are for 4"),
        (&conv("5,3,2,3", "4", "2, 2"), "bias has 4 elements; expected 1, or 5 (one per output channel)"),
        (&conv("5,6,2,3", "5", "2, 2"), "spans a height of 11, but the padded input has 1 + 8 + 0 = 9"),
        (&conv("5,3,2,3", "5", "2, 0"), "stride is [2, 0]; expected 1 to 2147483647"),
        (&conv("5,3,2,3", "5", "2"), "stride is [2]; expected 2 integers that are not negative"),
        (&pool("0, 0, 2, 0"), "a padding of 2 is not below the kernel width, 2"),
        (&transposed("-1, -1, 0, 1"), "f32[1,5,8,2]"),
        (&transposed("-3, 0, 0, 0"), "out_pad holds -3; for a kernel height of 3, expected -2 to 2147483647"),
        (
            "matmul i8[1,2,3](0), i8[1,4,5](0), i8[1](0), i8[1](0) {acc_type = i32}",
            "3 columns, but b has 4 rows",
        ),
        ("matmul bf16[1,1,1](0), bf16[1,1,1](0), bf16[1](0), bf16[1](0) {acc_type = f16}", "expected f32"),
        (
            "resize i16[1,3,3,1](0), shape[4](4, 2, 1, 1), shape[2](0), shape[2](0) {mode = bilinear}",
            "i48[1,5,3,1]",
        ),
        ("rfft2d f32[1,4,6](0)", "the height 4 and the width 6 must be powers of two"),
    ]);
}

#[test]
fn movement_and_reductions() {
    check(&[
        ("concat i8[2,1](0), i8[2,0](), i8[2,3](0) {axis = 1}", "i8[2,4]"),
        ("concat i8[2,1](0), i8[3,1](0) {axis = 1}", "input 1 is i8[3,1]; expected i8[2,1]"),
        ("concat {axis = 0}", "there is nothing to join"),
        ("pad i8[2](0), shape[2](1, -1), i8[1](0)", "padding holds -1; expected 0 to 2147483647"),
        ("reshape i8[2,3](0), shape[1](7)", "the input has 6 elements, but i8[7] has 7"),
        ("slice i8[5](0), shape[1](3), shape[1](3)", "start 3 + size 3 is past the extent 5 of axis 0"),
        ("tile i8[9,9](0), shape[2](2000000000)", "the limits are 2147483647 elements and 2147483647 bytes"),
        ("transpose i8[2,3](0) {perms = [1, 1]}", "perms [1, 1] must name each of the 2 axes once"),
        ("gather f32[2,5,3](0), i64[2,4](0)", "f32[2,4,3]"),
        ("gather f32[2,0,3](), i32[2,4](0)", "values has no rows to index"),
        ("scatter i8[1,5,3](0), i32[1,2](0), i8[1,3,3](0)", "input is i8[1,3,3]; expected i8[1,2,3]"),
        ("argmax f32[2,3](0) {axis = 1}", "i32[2]"),
        ("argmax f32[2,0]() {axis = 1}", "axis 1 is empty"),
        ("reduce_sum f32[2,3](0) {axis = 2}", "axis 2 is not below the rank, 2"),
    ]);
}

#[test]
fn regions() {
    let (same, other) = ("graph(%x: i8[2]) { return %x }", "graph(%x: i8[2]) { return i8[3](0) }");
    let test = "graph(%x: i8[2]) { return bool[](0) }";
    let branch = |condition: &str, a, b| {
        format!("cond_if {condition}, i8[2](0) {{then_graph = {a}, else_graph = {b}}}")
    };
    let repeat = |test, body| format!("while_loop i8[2](0) {{cond_graph = {test}, body_graph = {body}}}");
    check(&[
        (&branch("bool[1,1](0)", other, other), "i8[3]"),
        (
            &branch("bool[2](0)", same, same),
            "the condition is (bool[2]); expected one bool tensor of one element",
        ),
        (&branch("bool[](0)", same, other), "the outputs of else_graph are (i8[3]); expected (i8[2])"),
        (&repeat(test, same), "i8[2]"),
        (&repeat(test, other), "the outputs of body_graph are (i8[3]); expected (i8[2])"),
    ]);
    let nest = |inner: String, _| {
        format!(
            "graph() {{ cond_if bool[](0) {{then_graph = {inner}, else_graph = graph() {{ return }}}} return }}"
        )
    };
    let nested = |depth: usize| (0..depth).fold("graph() { return }".to_owned(), nest).parse::<Graph>();
    assert!(nested(16).is_ok());
    assert!(nested(17).unwrap_err().to_string().contains("deeper than the limit of 16"));
}

#[test]
fn variables_are_used_as_declared() {
    let error = |statement: &str| {
        format!("variable \"v\" i8[2] graph() {{ {statement} return }}")
            .parse::<Module>()
            .unwrap_err()
            .to_string()
    };
    assert!(
        error("variable_write i8[3](0) {variable = 0}").ends_with("\"v\" is i8[2], but is written as i8[3]")
    );
    assert!(error("%x = variable_read {variable = 1, ty = i8[2]}").ends_with("but only 1 are declared"));
}
