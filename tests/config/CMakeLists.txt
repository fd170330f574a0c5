lockstep_test(config_test SOURCES *.cpp LIBRARIES lockstep_train)
