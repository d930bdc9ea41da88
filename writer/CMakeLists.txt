lrec_layer(writer)
target_link_libraries(lrec_writer PUBLIC lrec_common)
