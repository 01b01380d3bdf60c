dist_man_MANS += man/mpipmem.7

# The section 3 pages are made from the headers, which alone know their names.
MAN3 = man/man3
noinst_DATA = $(MAN3).stamp
CLEANFILES += $(MAN3).stamp $(MAN3)/*.3

$(MAN3).stamp: scripts/man3.py $(include_HEADERS) $(pkginclude_HEADERS)
	$(AM_V_GEN)rm -rf $(MAN3) && $(MKDIR_P) $(MAN3) && \
	    $(PYTHON) $< $(VERSION) $(MAN3) $(filter %.h,$^) && touch $@

install-data-local: $(MAN3).stamp
	$(MKDIR_P) '$(DESTDIR)$(mandir)/man3'
	$(INSTALL_DATA) $(MAN3)/*.3 '$(DESTDIR)$(mandir)/man3'

uninstall-local: $(MAN3).stamp
	for page in $(MAN3)/*.3; do rm -f '$(DESTDIR)$(mandir)/man3/'"$${page##*/}"; done

EXTRA_DIST += examples/README.md
