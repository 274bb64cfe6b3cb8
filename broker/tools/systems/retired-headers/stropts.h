/* Programs for Linux included this header only for ioctl. */
#include <sys/ioctl.h>
