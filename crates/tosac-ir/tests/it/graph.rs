use tosac_ir::{Builder, DType, Graph, Op, TensorType};

#[test]
fn pruning_keeps_effects_and_what_they_need() {
    let graph: Graph = r#"graph(%x: i32[2], %unused: f32[]) {
        %dead = abs %x
        %positive = greater %x, i32[1](0)
        %y = cond_if bool[](1), %positive {
            then_graph = graph(%c: bool[2]) { %not = logical_not %c  assert %c {message = "m"}  return %c },
            else_graph = graph(%c: bool[2]) { return %c }}
        return %x
    }"#
    .parse()
    .unwrap();
    let mut names = Vec::new();
    graph.pruned().walk(&mut |_, node| names.push(node.op.name()));
    assert_eq!(names, ["const", "greater", "const", "cond_if", "assert"]);
    assert_eq!(graph.pruned().inputs().len(), 2);
}

#[test]
fn inlining_checks_types_and_shorthands_skip_what_changes_nothing() {
    let double: Graph = "graph(%x: i32[2,3]) { %y = add %x, %x  return %y }".parse().unwrap();
    let mut builder = Builder::new();
    let x = builder.input(TensorType::new(DType::I32, [2, 3])).unwrap();
    let row = builder.input(TensorType::new(DType::I32, [3])).unwrap();
    assert!(builder.inline(&double, &[row]).is_err());
    assert_eq!(builder.transpose(x, &[0, 1]), Ok(x));
    assert_eq!(builder.slice_axis(x, 1, 0, 3), Ok(x));
    assert_eq!(builder.pad(x, &[[0, 0]; 2], 0), Ok(x));
    let product = builder.binary(Op::Mul, x, row).unwrap();
    let outputs = builder.inline(&double, &[product]).unwrap();
    let expected = "graph(%arg0: i32[2,3], %arg1: i32[3]) {
  %0 = reshape %arg1, shape[2](1, 3) : i32[1,3]
  %1 = mul %arg0, %0, i8[1](0) : i32[2,3]
  %2 = add %1, %1 : i32[2,3]
  return %2
}
";
    assert_eq!(builder.finish(&outputs).to_string(), expected);
}
