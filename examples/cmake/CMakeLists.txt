# Builds a model into a C program: cmake -S examples/cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.19)
project(classify C)

find_program(TOSAC tosac REQUIRED)
set(TOSAC_TARGET generic CACHE STRING "What tosac compiles for; it must suit the C compiler and its flags")
set(MODEL ${CMAKE_CURRENT_SOURCE_DIR}/../digits/digits.tflite)

execute_process(
    COMMAND ${TOSAC} compile ${MODEL} --target ${TOSAC_TARGET} --emit c --name digits -o ${CMAKE_CURRENT_BINARY_DIR}
    COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${MODEL} ${TOSAC})
include(${CMAKE_CURRENT_BINARY_DIR}/digits.cmake)

add_executable(classify main.c)
target_link_libraries(classify tosac::digits)
target_compile_features(classify PRIVATE c_std_11)
