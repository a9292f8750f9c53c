// SPDX-License-Identifier: GPL-2.0
/* An out-of-tree module with two bugs. A write to its parameter picks one. */
#include <linux/module.h>

static int *total;
static bool done;

static noinline void bump(void)
{
	*READ_ONCE(total) += 1;
}

static noinline void settle(void)
{
	while (!READ_ONCE(done))
		;
}

static int act(const char *word, const struct kernel_param *param)
{
	if (sysfs_streq(word, "bump"))
		bump();
	else if (sysfs_streq(word, "settle"))
		settle();
	else
		return -EINVAL;
	return 0;
}
module_param_call(action, act, NULL, NULL, 0200);

MODULE_DESCRIPTION("Counts, badly");
MODULE_LICENSE("GPL");
