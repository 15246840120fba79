//! Matrix registers in C: as instructions, or as arrays.

use crate::loops::MatrixStep;

/// Linux lets a process use the registers once it has asked. If it refuses, the first use stops the program.
const ASK: &str = "{ static volatile int asked; long status; if (!asked) { \
    __asm__ volatile(\"syscall\" : \"=a\"(status) : \"a\"(158L), \"D\"(0x1023L), \"S\"(18L) : \"rcx\", \"r11\", \"memory\"); \
    asked = status == 0; } } ";

/// `address` is that of the step's place, if it has one.
pub fn instruction(step: &MatrixStep, address: &str) -> String {
    let bytes = step.machine_code().iter().map(u8::to_string).collect::<Vec<_>>().join(", ");
    let operands =
        step.memory().map(|(_, stride)| format!(" : : \"a\"({address}), \"d\"({stride}L) : \"memory\""));
    let ask = if matches!(step, MatrixStep::Begin(_)) { ASK } else { "" };
    format!("{ask}__asm__ volatile(\".byte {bytes}\"{});", operands.unwrap_or_default())
}

pub fn portable(step: &MatrixStep, address: &str) -> String {
    let (rows, bytes) = ("for (int row = 0; row < 16; row++)", "for (int at = 0; at < 64; at++)");
    match *step {
        MatrixStep::Begin(_) => format!("u32 matrices[8][16][16]; (void)({address});"),
        MatrixStep::Load { register, stride, .. } => {
            format!(
                "{rows} {bytes} ((char *)matrices[{register}][row])[at] = ({address})[row * {stride} + at];"
            )
        }
        MatrixStep::Store { register, stride, .. } => {
            format!(
                "{rows} {bytes} ({address})[row * {stride} + at] = ((char *)matrices[{register}][row])[at];"
            )
        }
        MatrixStep::Multiply([sums, activations, weights]) => format!(
            "{rows} for (int column = 0; column < 16; column++) {bytes} matrices[{sums}][row][column] += \
             (u32)(((unsigned char *)matrices[{activations}][row])[at] * \
             ((signed char *)matrices[{weights}][at / 4])[4 * column + at % 4]);"
        ),
        MatrixStep::End => ";".to_owned(),
    }
}
