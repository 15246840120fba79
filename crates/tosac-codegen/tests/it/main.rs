//! The printed stages. The results of generated code are tested in the `tosac` crate, which can run it.

use expect_test::{Expect, expect};
use tosac_codegen::plan::Address;
use tosac_codegen::{Options, Program, Stage};
use tosac_ir::Module;
use tosac_target::Target;

fn compile(text: &str, target: &Target) -> Program {
    tosac_codegen::compile(&text.parse::<Module>().unwrap(), target, &Options::default()).unwrap()
}

fn check(text: &str, target: &Target, stage: Stage, expected: Expect) {
    expected.assert_eq(&compile(text, target).emit(stage));
}

#[test]
fn the_last_vector_of_a_caller_s_array_is_partial() {
    check(
        "graph(%x: f32[11]) { %y = sqrt %x  return %y }",
        &Target::x86_avx2(),
        Stage::Loops,
        expect![[r#"
        kernel map_0
          for i0 in 1 tasks
            v0: f32x8 = load f32 p1[0]
            v1: f32x8 = sqrt v0
            store 8 of v1 in f32 p2[0]
            v2: f32x4 = load f32 p1[32] first 3
            v3: f32x4 = sqrt v2
            store 3 of v3 in f32 p2[32]
    "#]],
    );
}

#[test]
fn a_dense_layer_is_dot_products_and_a_fitted_rescale() {
    let text = "graph(%x: i8[1,1,1,2]) {
        %a = conv2d %x, i8[16,1,1,2](3), i32[1](0), i8[1](-7), i8[1](0)
            {pad = [0, 0, 0, 0], stride = [1, 1], dilation = [1, 1], acc_type = i32}
        %y = rescale %a, i32[1](1300000000), i8[1](32), i32[1](0), i8[1](-128) {to = i8, scale32 = true, rounding = double}
        return %y }";
    check(
        text,
        &Target::x86_avx2(),
        Stage::Loops,
        expect![[r#"
            kernel map_0
              for i0 in 1 tasks
                v0: i32x4 = load i8 p1[0] first 2
                v1: i32 = 7
                v2: i32x4 = splat v1
                v3: i32x4 = add v0, v2
                store 2 of v3 in i16 p2[0]
            kernel contraction_1
              for i0 in 1 tasks
                v0: i32x8 = load i32 p0[0]
                v1: i32x8 = load i32 p0[32]
                v2: i32x8 = v0
                v3: i32x8 = v1
                v4: i32 = load i32 p2[0]
                v5: i32x8 = load i16 p1[0] as words
                v6: i32x8 = splat v4
                v2 = dot I16 v2, v6, v5
                pin v2
                v7: i32x8 = load i16 p1[32] as words
                v3 = dot I16 v3, v6, v7
                pin v3
                v8: f32 = 0.30267984
                v9: f32 = 0.7499213
                v10: f32x8 = convert_f32 v2
                v11: f32x8 = splat v8
                v12: f32x8 = splat v9
                v13: f32x8 = fma v10, v11, v12
                v14: i32x8 = convert_i32 v13
                v15: i32x8 = -128
                v16: i32x8 = add v14, v15
                v17: f32x8 = convert_f32 v3
                v18: f32x8 = fma v17, v11, v12
                v19: i32x8 = convert_i32 v18
                v20: i32x8 = add v19, v15
                store 16 of v16, v20 clamped to -128..=116 in i8 p3[0]
        "#]],
    );
}

#[test]
fn equal_kernels_are_shared_and_dead_buffers_are_reused() {
    let pool = "{kernel = [1, 1], stride = [1, 1], pad = [0, 0, 0, 0]}";
    let layers: String = (0..4).map(|n| format!("%t{} = max_pool2d %t{n} {pool}\n", n + 1)).collect();
    check(
        &format!("graph(%t0: i8[1,4,4,4]) {{ {layers} return %t4 }}"),
        &Target::generic(),
        Stage::Plan,
        expect![[r#"
            arena of 128 bytes
            run
              reduction_0(constants+0, input 0, arena+0) in 64 tasks
              reduction_0(constants+0, arena+0, arena+64) in 64 tasks
              reduction_0(constants+0, arena+64, arena+0) in 64 tasks
              reduction_0(constants+0, arena+0, output 0) in 64 tasks
        "#]],
    );
}

#[test]
fn names_from_the_model_cannot_leave_their_comments() {
    let mut module: Module = "graph(%x: i8[2]) { %y = abs %x  return %y }".parse().unwrap();
    module.inputs[0].name = "*/ int planted; /* ??/\n#error".to_owned();
    let program = tosac_codegen::compile(&module, &Target::generic(), &Options::default()).unwrap();
    let header = program.standalone("m").unwrap().header;
    expect![[r#"/* input0: i8[2], "_/ int planted; /_ __/__error" */"#]]
        .assert_eq(header.lines().find(|line| line.contains("planted")).unwrap());
    assert!(program.standalone("m; int x").is_err());
}

#[test]
fn other_shapes_and_threads_share_the_packed_weights() {
    let weights: Vec<String> = (0..40 * 24).map(|it| format!("{}.5", it % 17)).collect();
    let packed = |shape: &str, threads: usize| {
        let text = format!(
            "graph(%x: f32[{shape},24]) {{
               %y = conv2d %x, f32[40,1,1,24]({}), f32[1](0), f32[1](0), f32[1](0)
                   {{pad = [0, 0, 0, 0], stride = [1, 1], dilation = [1, 1], acc_type = f32}}
               return %y }}",
            weights.join(", ")
        );
        let target = Target::x86_avx512().with(|it| it.caches.l2_bytes = 1 << 10);
        let options = Options { threads, ..Options::default() };
        let program = tosac_codegen::compile(&text.parse().unwrap(), &target, &options).unwrap();
        let Address::Constant(offset) = program.plan.calls()[0].arguments[1] else {
            panic!("{}", program.plan)
        };
        (program.constants.at(offset).as_ptr(), program)
    };
    let programs = [packed("1,1,1", 1), packed("1,7,7", 1), packed("4,50,33", 2)];
    assert!(programs.iter().all(|(weights, _)| *weights == programs[0].0));
}
