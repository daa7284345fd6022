import offline_rep

offline_rep.configure_runtime()  # Before any test module imports TensorFlow.
