lockstep_test(experiment_test SOURCES *.cpp LIBRARIES lockstep_tools)
