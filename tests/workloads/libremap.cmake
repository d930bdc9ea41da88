lrec_workload(libremap_twin libremap.c -Dtouch_first=touch_twin)
