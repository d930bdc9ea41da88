/* major_faults [COUNT]: takes exactly COUNT major faults in read_cold_page. */
#include "major_fault.h"

int main(int argc, char **argv)
{
	struct cold_page page = cold_page_make();

	for (long left = number_argument(argc, argv, 1, 100); left > 0; left--)
		cold_page_fault(&page);
	return 0;
}
