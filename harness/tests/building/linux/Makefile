VERSION = 6
PATCHLEVEL = 12
SUBLEVEL = 3
EXTRAVERSION =

# A stand-in for Kbuild that builds in milliseconds. Like Kbuild it goes by mtime, records
# .NAME.cmd after each object, and drops unknown options without a word.
# It appends what it does to $JOURNAL, and runs $WHILE_COMPILING with each object half written.

ifdef O
$(MAKECMDGOALS): sub-make ; @:
sub-make:
	@$(MAKE) -C $(O) -f ../Makefile O= $(MAKECMDGOALS)
else

-include .config
include ../kernel/Makefile
kernel-objects := $(addprefix kernel/,$(filter %.o,$(obj-y)))
obj-y :=
include ../kernel/events/Makefile
objects := $(kernel-objects) $(addprefix kernel/events/,$(obj-y))
defines := $(shell sed -n 's/^\(CONFIG_.*\)=y/-D\1/p' .config 2>/dev/null)

ifeq ($(C) $(if $(C),$(shell sparse --version)),1 old)
$(warning C=1 specified, but sparse is not available or not up to date)
endif

tinyconfig:
	@echo configure >> $$JOURNAL
	@echo CONFIG_TINY=y > .config

olddefconfig:
	@sed -i /UNKNOWN/d .config
	@grep -q PERF_WALLCLOCK ../Kconfig || sed -i /PERF_WALLCLOCK/d .config
	@grep -q CONFIG_SMP=y .config || sed -i /HOTPLUG_CPU/d .config
	@grep -q CONFIG_PERF_EVENTS=y .config || sed -i /PERF_WALLCLOCK/d .config

prepare:
	@mkdir -p include/config && cp .config include/config/auto.conf

vpath %.c ..
%.o: %.c
	@echo '  CC      $@'
	@echo $@ >> $$JOURNAL
	@mkdir -p $(@D) && echo torn > $@
	@sh -c "$$WHILE_COMPILING"
	@gcc $(defines) $(if $(W),-Wmissing-prototypes) -c $< -o $@
	@touch $(@D)/.$(@F).cmd

vmlinux: $(objects) FORCE
	@echo link >> $$JOURNAL
	@ld -e 0 -o $@ $(objects)
	@nm $@ > System.map
	@echo '#$(KBUILD_BUILD_VERSION)' >> $@

headers_install:
	@cp -r ../include/uapi $(INSTALL_HDR_PATH)/include

FORCE:
endif
