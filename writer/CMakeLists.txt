lrec_folder(writer lrec_common)
target_compile_definitions(lrec_writer PUBLIC LREC_VERSION="${PROJECT_VERSION}")
