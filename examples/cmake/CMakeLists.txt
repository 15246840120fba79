# Builds a model into a C program: cmake -S examples/cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(classify C)

find_program(TOSAC tosac REQUIRED)
set(TOSAC_TARGET generic CACHE STRING "What tosac compiles for; it must suit the C compiler and its flags")
set(MODEL ${CMAKE_CURRENT_SOURCE_DIR}/../digits/digits.tflite)

add_custom_command(
    OUTPUT digits.c digits.h
    COMMAND ${TOSAC} compile ${MODEL} --target ${TOSAC_TARGET} --emit c --name digits -o ${CMAKE_CURRENT_BINARY_DIR}
    DEPENDS ${MODEL} ${TOSAC}
    VERBATIM)

add_executable(classify main.c digits.c)
target_include_directories(classify PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_features(classify PRIVATE c_std_11)
