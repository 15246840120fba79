//! What is fused, and which layouts are chosen.

use expect_test::{Expect, expect};
use tosac_ir::Module;
use tosac_target::Target;

fn check(text: &str, target: &Target, expected: Expect) {
    let module: Module = text.parse().unwrap();
    expected.assert_eq(&tosac_opt::kernel_graph(&module, target).unwrap().to_string());
}

/// A 3x3 convolution of `input` with its rescale and ReLU, whose result is `%NAME`.
fn layer(name: &str, input: &str) -> String {
    format!(
        "%{name}0 = conv2d %{input}, i8[8,3,3,8](3), i32[1](0), i8[1](-7), i8[1](0)
             {{pad = [1, 1, 1, 1], stride = [1, 1], dilation = [1, 1], acc_type = i32}}
         %{name}1 = rescale %{name}0, i32[1](1300000000), i8[1](38), i32[1](0), i8[1](-7)
             {{to = i8, scale32 = true, rounding = double}}
         %{name} = clamp %{name}1 {{min = -7, max = 127}}\n"
    )
}

fn residual_block() -> String {
    format!(
        "graph(%x: i8[1,4,4,8]) {{ {} {} %y = maximum %b, %a  return %y }}",
        layer("a", "x"),
        layer("b", "a")
    )
}

#[test]
fn a_producer_writes_the_widened_layout_that_its_reader_wants() {
    check(
        &residual_block(),
        &Target::x86_avx2(),
        expect![[r#"
        t0: i8[1,4,4,8] input 0
        t1: i8[1,4,4,8] output 0
        t2: i8[1,4,4,8] as i16 less -7 halo [1, 1, 1, 1]
        t3: i8[1,4,4,8] as i16 less -7 halo [1, 1, 1, 1]
        map [1, 4, 4, 8]
          %0: i32 = t0[0, i1, i2, i3]
          %1: i32 = 7
          %2: i32 = add %0, %1
          t3[0, i1, i2, i3] = %2
        halo [1, 4, 4, 8] [1, 1, 1, 1]
          %0: i32 = 0
          t3[0, i1, i2, i3] = %0
        contraction [1, 4, 4, 8] of t3 by i8[8,3,3,8] pad [1, 1, 1, 1] stride [1, 1] dilation [1, 1] dot I16
          %0: i32 = argument 0
          %1: i32 = rescale %0 to 0..=134
          t2[0, i1, i2, i3] = %1
        halo [1, 4, 4, 8] [1, 1, 1, 1]
          %0: i32 = 0
          t2[0, i1, i2, i3] = %0
        contraction [1, 4, 4, 8] of t2 by i8[8,3,3,8] pad [1, 1, 1, 1] stride [1, 1] dilation [1, 1] dot I16
          %0: i32 = argument 0
          %1: i32 = -7
          %2: i32 = rescale %0 to 0..=134
          %3: i32 = add %2, %1
          %4: i32 = t2[0, i1, i2, i3]
          %5: i32 = add %4, %1
          %6: i32 = max %3, %5
          t1[0, i1, i2, i3] = %6
    "#]],
    );
}

#[test]
fn the_same_block_in_blocks_of_unsigned_bytes() {
    check(
        &residual_block(),
        &Target::hexagon(),
        expect![[r#"
        t0: i8[1,4,4,8] input 0
        t1: i8[1,4,4,8] output 0
        t2: i8[1,4,4,8] as u8 less -128 halo [1, 1, 4, 1] blocks [8, 8, 32]
        t3: i8[1,4,4,8] as u8 less -128 halo [1, 1, 4, 1] blocks [8, 8, 32]
        map [1, 4, 4, 8]
          %0: i32 = t0[0, i1, i2, i3]
          %1: i32 = 128
          %2: i32 = add %0, %1
          t3[0, i1, i2, i3] = %2
        halo [1, 4, 4, 8] [1, 1, 1, 1]
          %0: i32 = 121
          t3[0, i1, i2, i3] = %0
        contraction [1, 4, 4, 8] of t3 by i8[8,3,3,8] pad [1, 1, 1, 1] stride [1, 1] dilation [1, 1] dot U8
          %0: i32 = argument 0
          %1: i32 = rescale %0 to 0..=134
          %2: i32 = 121
          %3: i32 = add %1, %2
          t2[0, i1, i2, i3] = %3
        halo [1, 4, 4, 8] [1, 1, 1, 1]
          %0: i32 = 121
          t2[0, i1, i2, i3] = %0
        contraction [1, 4, 4, 8] of t2 by i8[8,3,3,8] pad [1, 1, 1, 1] stride [1, 1] dilation [1, 1] dot U8
          %0: i32 = argument 0
          %1: i32 = -7
          %2: i32 = rescale %0 to 0..=134
          %3: i32 = add %2, %1
          %4: i32 = t2[0, i1, i2, i3]
          %5: i32 = -128
          %6: i32 = add %4, %5
          %7: i32 = max %3, %6
          t1[0, i1, i2, i3] = %7
    "#]],
    );
}

#[test]
fn views_are_only_index_arithmetic() {
    check(
        "graph(%x: i32[2,6]) {
           %a = slice %x, shape[2](0, 2), shape[2](2, 4)
           %b = transpose %a {perms = [1, 0]}
           %c = reverse %b {axis = 0}
           %y = add %c, %b
           return %y
         }",
        &Target::generic(),
        expect![[r#"
            t0: i32[2,6] input 0
            t1: i32[4,2] output 0
            map [4, 2]
              %0: i32 = t0[i1, i0 + 2]
              %1: i32 = t0[i1, -i0 + 5]
              %2: i32 = add %1, %0
              t1[i0, i1] = %2
        "#]],
    );
}

#[test]
fn a_value_that_would_be_computed_twice_is_stored() {
    check(
        "graph(%x: i32[2,6]) { %a = abs %x  %m = reduce_max %a {axis = 1}  %y = sub %a, %m  return %y }",
        &Target::generic(),
        expect![[r#"
            t0: i32[2,6] input 0
            t1: i32[2,6] output 0
            t2: i32[2,6]
            t3: i32[2,1]
            map [2, 6]
              %0: i32 = t0[i0, i1]
              %1: i32 = 0
              %2: i32 = sub %1, %0
              %3: i32 = max %0, %2
              t2[i0, i1] = %3
            reduction [2, 1] over [6]
                %0: i32 = t2[i0, i2]
                %1: i32 = argument 0
                %2: i32 = argument 1
                %3: i32 = -2147483648
                %4: i32 = max %1, %2
                fold %0 from %3 with %4
              %0: i32 = argument 0
              t3[i0, 0] = %0
            map [2, 6]
              %0: i32 = t2[i0, i1]
              %1: i32 = t3[i0, 0]
              %2: i32 = sub %0, %1
              t1[i0, i1] = %2
        "#]],
    );
}

#[test]
fn an_index_from_data_is_clamped() {
    check(
        "graph(%x: i8[1,5,3], %i: i32[1,2]) { %y = gather %x, %i  return %y }",
        &Target::generic(),
        expect![[r#"
            t0: i8[1,5,3] input 0
            t1: i32[1,2] input 1
            t2: i8[1,2,3] output 0
            map [1, 2, 3]
              %0: i32 = t1[0, i1]
              %1: i32 = clamp %0 to 0..=4
              %2: i32 = 3
              %3: i32 = mul %1, %2
              %4: i32 = t0 at i2 + %3
              t2[0, i1, i2] = %4
        "#]],
    );
}

#[test]
fn padding_that_no_memory_could_hold_is_refused() {
    let text = "graph(%x: f32[1,1,1,1]) {
        %y = conv2d %x, f32[1,1,1,1](2), f32[1](0), f32[1](0), f32[1](0)
            {pad = [0, 100000, 0, 100000], stride = [100000, 100000], dilation = [1, 1], acc_type = f32}
        return %y }";
    let error = tosac_opt::kernel_graph(&text.parse().unwrap(), &Target::generic()).unwrap_err();
    expect!["with its padding, f32[1,1,1,1] takes more than the limit of 2147483647 bytes"]
        .assert_eq(&error.to_string());
}
