lockstep_test(compiler_test SOURCES *.cpp LIBRARIES lockstep_compiler)
