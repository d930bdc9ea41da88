/* recorder/options/file_options.h: the options that choose among captures. */
#pragma once
#include "recorder/cli/option.h"
#include "recorder/profile/capture_set.h"

extern const struct option_group file_option_group; /* a struct file_choice */

option_parse_fn option_time;  /* struct time_request */
option_parse_fn option_words; /* struct word_list, which gets copies of the words between commas */

void word_list_done(struct word_list *words);
void file_choice_done(struct file_choice *choice);
