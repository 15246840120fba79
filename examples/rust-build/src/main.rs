//! Draws a 1 and classifies it.

include!(concat!(env!("OUT_DIR"), "/digits.rs"));

const SIDE: usize = 28;

#[repr(C, align(128))]
struct Arena([u8; ARENA_BYTES]);
const _: () = assert!(align_of::<Arena>() >= ARENA_ALIGNMENT);

// References of these types are all that the C functions ask for, so calling them is safe.
unsafe extern "C" {
    safe fn digits_reset(arena: &mut Arena);
    safe fn digits_run(
        arena: &mut Arena,
        input: &[i8; INPUT0_ELEMENTS],
        output: &mut [i8; OUTPUT0_ELEMENTS],
    ) -> i32;
}

fn main() {
    let inked = |at: usize| (13..16).contains(&(at % SIDE)) && (5..23).contains(&(at / SIDE));
    let picture = std::array::from_fn(|at| if inked(at) { i8::MAX } else { i8::MIN });
    let (mut arena, mut scores) = (Arena([0; ARENA_BYTES]), [0; OUTPUT0_ELEMENTS]);

    digits_reset(&mut arena);
    assert_eq!(digits_run(&mut arena, &picture, &mut scores), 0);
    println!("it is a {}", (0..scores.len()).max_by_key(|&digit| scores[digit]).unwrap_or_default());
}
