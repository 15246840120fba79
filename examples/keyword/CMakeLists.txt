# ./run shows how to configure, build and start this firmware.
cmake_minimum_required(VERSION 3.19)
project(keyword C)

find_program(TOSAC tosac REQUIRED)
set(FRONT_END "" CACHE FILEPATH "The model that makes a row of 8-bit features from a window of sound")
set(CLASSIFIER "" CACHE FILEPATH "The model that makes 8-bit scores from rows of features")

function(add_model name file)
    execute_process(
        COMMAND "${TOSAC}" compile "${file}" --target ${TOSAC_TARGET} --match micro --emit c --name ${name}
                -o "${CMAKE_CURRENT_BINARY_DIR}"
        COMMAND_ERROR_IS_FATAL ANY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
    include("${CMAKE_CURRENT_BINARY_DIR}/${name}.cmake")
endfunction()

add_model(front_end "${FRONT_END}")
add_model(classifier "${CLASSIFIER}")

add_executable(keyword.elf main.c emulator.c start.c ${TOSAC_TARGET}/processor.c)
target_compile_features(keyword.elf PRIVATE c_std_11)
target_compile_options(keyword.elf PRIVATE -Wall -Wextra -Werror=incompatible-pointer-types)
target_link_options(keyword.elf PRIVATE -nostdlib "-T${CMAKE_CURRENT_SOURCE_DIR}/firmware.ld" -Wl,-z,noexecstack)
target_link_libraries(keyword.elf tosac::front_end tosac::classifier gcc)
