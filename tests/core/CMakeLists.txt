lockstep_test(core_test SOURCES *.cpp LIBRARIES lockstep_distributed rapidcheck)
