lockstep_layer(tools)
target_link_libraries(lockstep_tools PUBLIC lockstep_train PRIVATE lockstep_op_table nlohmann_json::nlohmann_json)
lockstep_embed_python(lockstep_tools track_modules track/run_files.py track/sent_record.py track/tracker.py
                      track/to_mlflow.py track/to_wandb.py track/follow.py)
